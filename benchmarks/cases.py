"""The scans and movements that every method is given."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from holdstill.correction.pipeline import assess
from holdstill.io import find_scans, names, read_scan
from holdstill.metrics.registration import register
from holdstill.networks.folder import load_model
from holdstill.physics.frame import slice_axis
from holdstill.physics.simulation import simulate
from holdstill.results import Axis, Spacing
from holdstill.training.objectives.drcyclegan import BREATH_SEVERITY
from holdstill.training.objectives.moconet import SEVERITY

SIZES = (1, 2, 3, 5)
"""Millimetres and degrees, on all three axes."""
DISTANCES = (4, 8, 16, 32, 64)
"""Lines from the centre of k-space."""
USUAL_SIZE, USUAL_DISTANCE = 3, 16


@dataclass(frozen=True)
class Images:
    moved: Tensor
    truth: Tensor | None
    spacing: Spacing
    phase_axis: Axis


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    make: Callable[[], Images]
    """Called only if some method has yet to be measured on this case."""


Move = Callable[[Tensor, Spacing, int], Tensor]
"""From a still volume, its spacing and a seed, to the moved volume. The phase axis is AP."""


def paper(volume: Tensor, spacing: Spacing, seed: int) -> Tensor:
    return simulate(
        volume, spacing, motion="sudden", severity=SEVERITY, phase_axis="AP", seed=seed
    ).moved


def breath(volume: Tensor, spacing: Spacing, seed: int) -> Tensor:
    return simulate(
        volume, spacing, motion="breath", severity=BREATH_SEVERITY, phase_axis="AP", seed=seed
    ).moved


def torchio_motion(volume: Tensor, spacing: Spacing, seed: int) -> Tensor:
    """RandomMotion at its defaults. It always damages the last axis, so AP is put there."""
    import torchio

    torch.manual_seed(seed)
    affine = np.diag([spacing[0], spacing[2], spacing[1], 1])
    image = torchio.ScalarImage(tensor=volume.transpose(1, 2)[None].cpu(), affine=affine)  # type: ignore[no-untyped-call]
    moved: Tensor = torchio.RandomMotion()(image).data[0]
    return moved.transpose(1, 2).abs().to(volume.device)


def one_movement(volume: Tensor, spacing: Spacing, seed: int, size: float, line: int) -> Tensor:
    trace = np.zeros((volume.shape[1], 6))
    trace[len(trace) // 2 + line :] = size * np.random.default_rng(seed).choice([-1, 1], 6)
    return simulate(volume, spacing, motion=trace, phase_axis="AP").moved


def simulated(
    suite: str, scans: list[Path], move: Move, count: int, device: torch.device
) -> list[Case]:
    """`count` cases, taking the scans in turn. A case's seed comes from its name alone."""

    def make(path: Path, name: str) -> Images:
        volume, spacing = _load(path, device)
        return Images(move(volume, spacing, zlib.crc32(name.encode())), volume, spacing, "AP")

    cases = []
    for index in range(count if scans else 0):
        path = scans[index % len(scans)]
        name = f"{names.stem_of(path.name)} {index // len(scans) + 1}"
        cases.append(Case(suite, name, partial(make, path, name)))
    return cases


def sweeps(heads: list[Path], device: torch.device) -> Iterator[Case]:
    """One movement, of each size at the usual distance and of the usual size at each distance."""
    points = [(size, USUAL_DISTANCE) for size in SIZES] + [(USUAL_SIZE, line) for line in DISTANCES]
    for size, line in dict.fromkeys(points):
        move = partial(one_movement, size=size, line=line)
        yield from simulated(sweep_name(size, line), heads, move, len(heads), device)


def sweep_name(size: int, line: int) -> str:
    return f"sweep {size} mm at line {line}"


def real(folder: Path, device: torch.device) -> list[Case]:
    """Each NAME_moved scan, with NAME_rescan as its truth if that exists."""

    def make(path: Path) -> Images:
        volume, spacing = _load(path, device)
        found = assess(volume, spacing, load_model("default", device))
        rescan, truth = path.with_name(path.name.replace("_moved", "_rescan")), None
        if rescan.exists():
            reference, reference_spacing = _load(rescan, device)
            affines = np.diag([*reference_spacing, 1]), np.diag([*spacing, 1])
            truth = register(reference, affines[0], volume, affines[1]).volume
        return Images(volume, truth, spacing, found.phase_axis if found else "AP")

    paths = [scan.location for scan in find_scans(folder) if "_moved" in scan.location.name]
    return [Case("real", names.stem_of(path.name), partial(make, path)) for path in paths]


def heads_and_livers(folder: Path) -> tuple[list[Path], list[Path]]:
    """Scans with "liver" in their name are livers; other 3D acquisitions count as heads."""
    paths = [scan.location for scan in find_scans(folder)]
    livers = [path for path in paths if "liver" in path.name]
    others = (path for path in paths if path not in livers)
    return [path for path in others if not slice_axis(read_scan(path).volumes[0].spacing)], livers


def _load(path: Path, device: torch.device) -> tuple[Tensor, Spacing]:
    volume = read_scan(path).volumes[0]
    return torch.from_numpy(volume.finite_voxels()).to(device), volume.spacing
