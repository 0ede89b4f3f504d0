"""How well `assess` finds the phase axis and ranks error: python -m benchmarks.grades SCANS."""

from pathlib import Path

import numpy as np
import torch
import typer
from scipy.stats import spearmanr

from holdstill.correction import pipeline
from holdstill.io import find_scans, read_scan
from holdstill.metrics.fidelity import percentage_error
from holdstill.networks.folder import load_model
from holdstill.physics.frame import slice_axis
from holdstill.physics.simulation import simulate
from holdstill.physics.traces import DRAW, MotionKind, Trace
from holdstill.results import AXES, GRADE_THRESHOLDS

SEVERITIES = (0.25, 0.5, 1, 2, 4, 8)
KINDS: tuple[MotionKind, ...] = ("sudden", "nod", "drift")


def draw(kind: MotionKind, lines: int, severity: float, rng: np.random.Generator) -> Trace:
    """The true image lies as the centre of k-space does, so nods and jumps keep clear of it.

    Otherwise a sharp image that merely lies elsewhere would count as having a large error.
    """
    while True:
        trace = DRAW[kind](rng, lines, severity, None)
        if kind == "drift" or not np.ptp(trace[lines // 2 - 3 : lines // 2 + 4], axis=0).any():
            return trace


def main(scans: Path, seed: int = 0) -> None:
    """Move each still scan once at every severity, taking kinds and phase axes in turn."""
    model, rows = load_model(), []
    for number, files in enumerate(find_scans(scans)):
        volume = read_scan(files).volumes[0]
        voxels, spacing = torch.from_numpy(volume.finite_voxels()), volume.spacing
        axes = [axis for axis in AXES if axis != slice_axis(spacing)]
        for step, severity in enumerate(SEVERITIES):
            axis, kind = axes[(step + number) % len(axes)], KINDS[(step + 2 * number) % 3]
            rng = np.random.default_rng(seed + len(rows))
            trace = draw(kind, voxels.shape[AXES.index(axis)], severity, rng)
            case = simulate(voxels, spacing, motion=trace, phase_axis=axis, noise=0.01, seed=seed)
            found = pipeline.assess(case.moved, spacing, model)
            assert found is not None
            error = percentage_error(case.moved, case.still)
            rows.append((error, found.estimated_error, found.grade, found.phase_axis == axis))
            print(files.location.name, kind, severity, axis, found.phase_axis, rows[-1], flush=True)

    error, estimate, grade, right = np.array(rows).T
    print(f"Spearman with true error: grade {spearmanr(grade, error).statistic:.2f}, ", end="")
    print(f"estimated error {spearmanr(estimate, error).statistic:.2f}, {len(rows)} cases")
    for name, moved in (("given", grade > 1), ("true", error >= GRADE_THRESHOLDS[0])):
        print(f"Axis right in {right[moved].sum():.0f} of {moved.sum()} of {name} grade 2 or more")


if __name__ == "__main__":
    typer.run(main)
