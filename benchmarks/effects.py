"""What scanners and pipelines cost `correct`: python -m benchmarks.effects STILL_HEAD...

Every head gets one random movement, to measure the poses found and the tissue volumes. The last
also gets one fixed jump, with each effect in turn.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import typer
from torch import Tensor

from holdstill.correction import pipeline
from holdstill.correction.grid import blur, resize, respaced, round_down
from holdstill.io import read_scan
from holdstill.metrics.fidelity import percentage_error
from holdstill.networks.folder import load_model
from holdstill.physics.frame import tissue_level
from holdstill.physics.scanner import Scanner
from holdstill.physics.simulation import Simulation, simulate
from holdstill.results import Motion, Spacing

VOXEL_MM = 1.6, 1.25, 1.6
JUMP = [1.5, -2, 2.2, 2.5, -1.2, 1.8]
SCANNERS: dict[str, dict[str, Any]] = {
    "none": {},
    "acceleration 2": {"scanner": Scanner(acceleration=2), "coils": 4, "phase": 1},
    "partial Fourier 0.75": {"scanner": Scanner(partial_fourier=0.75)},
    "phase resolution 0.7": {"scanner": Scanner(phase_resolution=0.7)},
    "oversampling 0.2": {"scanner": Scanner(oversampling=0.2)},
    "distortion 4 mm": {"scanner": Scanner(distortion=4)},
    "shading 0.7": {"scanner": Scanner(shading=0.7)},
}


def load(path: Path) -> tuple[Tensor, Spacing]:
    volume = read_scan(path).volumes[0]
    voxels = torch.from_numpy(volume.finite_voxels())
    steps = zip(voxels.shape, volume.spacing, VOXEL_MM, strict=True)
    shape = [round_down(size * step / wanted) for size, step, wanted in steps]
    spacing = respaced(volume.spacing, voxels.shape, shape)
    return resize(voxels / tissue_level(voxels), shape).abs(), spacing


def deep_tissue(still: Tensor, spacing: Spacing) -> Tensor:
    """Roughly the brain: at least 15 mm inside the head, and within 100 mm of its top."""
    deep = blur((blur(still, spacing, 4) > 0.1).float(), spacing, 10) > 0.97
    top = int(deep.any(0).any(0).nonzero()[-1])
    deep[..., : max(0, top - int(100 / spacing[2]))] = False
    return deep


def pipelines(still: Tensor, spacing: Spacing) -> dict[str, Callable[[Tensor], Tensor]]:
    brain, face = deep_tissue(still, spacing), torch.zeros_like(still, dtype=torch.bool)
    lines = still.shape[1]
    face[:, lines * 2 // 3 :, : still.shape[2] // 2] = True
    cos, sin = math.cos(math.radians(6)), math.sin(math.radians(6))
    turn = torch.tensor([[[cos, sin, 0, 0], [-sin, cos, 0, 0], [0, 0, 1, 0]]])
    grid = F.affine_grid(turn, [1, 1, *still.shape], align_corners=False)
    return {
        "skull-stripped": lambda image: image * brain,
        "defaced": lambda image: image * ~face,
        "cropped": lambda image: image[:, lines // 12 : -lines // 10].contiguous(),
        "resampled": lambda image: F.grid_sample(image[None, None], grid, align_corners=False)[
            0, 0
        ],
    }


def pose_errors(found: Motion, true: Motion) -> np.ndarray:
    """Medians, in millimetres and degrees, over the moved lines of the inner three quarters."""
    poses, truth = found.poses[1:], true.poses[1:]
    lines = truth.any(1) & (abs(np.linspace(-1, 1, len(truth))) < 0.75)
    error = min((abs(either - truth)[lines] for either in (poses, poses[::-1])), key=np.sum)
    return np.median(np.linalg.norm(error.reshape(-1, 2, 3), axis=2), 0)


def volume_errors(image: Tensor, still: Tensor, mask: Tensor) -> Tensor:
    """Of grey and white matter, in percent, by three intensity classes found in the still scan."""

    def classes(volume: Tensor) -> Tensor:
        return (volume[mask][:, None] - centres).abs().argmin(1)

    centres = still[mask].quantile(torch.tensor([0.03, 0.35, 0.85]))
    for _ in range(20):
        labels = classes(still)
        centres = torch.stack([still[mask][labels == label].mean() for label in range(3)])
    return 100 * (classes(image).bincount() / classes(still).bincount() - 1)[1:]


def corrected(name: str, moved: Tensor, still: Tensor, spacing: Spacing) -> tuple[Tensor, Any]:
    image, outcome = pipeline.correct(moved.contiguous(), spacing, load_model(), axes=["AP"])
    before, after = (percentage_error(volume, still) for volume in (moved, image))
    gain = 20 * math.log10(before / after)
    print(f"{name}: {before:.1f}% to {after:.1f}%, {gain:.1f} dB. {outcome.summary}", flush=True)
    return image, outcome.motion


def main(heads: list[Path], seed: int = 0) -> None:
    def acquire(**options: Any) -> Simulation:
        return simulate(still, spacing, phase_axis="AP", noise=0.006, **options)

    for number, path in enumerate(heads):
        still, spacing = load(path)
        case = acquire(motion="sudden", severity=3, seed=seed + number)
        image, motion = corrected(path.name, case.moved, case.still, spacing)
        mask = deep_tissue(still, spacing)
        volumes = (volume_errors(volume, case.still, mask) for volume in (case.moved, image))
        print("  poses", motion and pose_errors(motion, case.motion), "volumes", *volumes)

    trace = np.zeros((200, 6))
    trace[124:] = JUMP
    for name, options in SCANNERS.items():
        case = acquire(motion=trace, seed=seed, **options)
        corrected(name, case.moved, case.still, spacing)
    case = acquire(motion=trace, seed=seed)
    for name, process in pipelines(still, spacing).items():
        corrected(name, process(case.moved), process(case.still), spacing)


if __name__ == "__main__":
    typer.run(main)
