"""The default method's examples: slabs of every kind of scan, with every kind of motion."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.correction.grid import resize
from holdstill.physics import poses, traces
from holdstill.physics.frame import slice_axis
from holdstill.physics.simulation import simulate
from holdstill.results import AXES, Spacing
from holdstill.training import augmentation
from holdstill.training.augmentation import log_uniform
from holdstill.training.scans import TrainingScan

MOTION_SHARES: dict[traces.MotionKind | None, float] = {
    None: 0.1,
    "sudden": 0.37,
    "nod": 0.25,
    "drift": 0.18,
    "breath": 0.1,
}


def slab_shape(lines: int) -> tuple[int, int, int]:
    """(slices, readout, phase): 32 x 96 x 256 at the recipe's size."""
    return min(32, lines // 16 * 4), lines // 32 * 12, lines


def make_slab(rng: Generator, scan: TrainingScan, lines: int, device: torch.device) -> Tensor:
    """(2, *slab_shape): moved, and the same acquisition still."""
    slices, readout, _ = slab_shape(lines)
    volume, spacing = _random_grid(rng, scan, lines, device)
    # A margin is simulated and thrown away, because tissue moves in and out of the slab.
    volume = _random_block(rng, volume, (2 * slices, readout * 3 // 2, lines))
    volume = augmentation.vary_tissue(rng, volume)
    kind = list(MOTION_SHARES)[rng.choice(len(MOTION_SHARES), p=list(MOTION_SHARES.values()))]
    multishot = 0.5 if slice_axis(scan.spacing) else 0.05
    orders: tuple[traces.LineOrder, ...] = ("multishot", "centric", "linear")
    with_coils = rng.random() < 0.5
    simulation = simulate(
        volume.permute(1, 2, 0),
        (spacing[1], spacing[2], spacing[0]),
        motion=_random_trace(rng, kind, lines),
        phase_axis="AP",
        order=orders[rng.choice(3, p=[multishot, 0.07, 0.93 - multishot])],
        shots=int(rng.integers(6, 32)),
        coils=int(rng.integers(1, 3)) if with_coils else 1,
        phase=log_uniform(rng, 0.1, 2) if with_coils else 0,
        noise=log_uniform(rng, 0.002, 0.03) if rng.random() < 0.85 else 0,
        deform=kind == "breath" and rng.random() < 0.5,
        seed=int(rng.integers(1 << 62)),
    )
    pair = torch.stack([simulation.moved, simulation.still]).permute(0, 3, 1, 2)
    pair = pair.narrow(1, slices // 2, slices).narrow(2, readout // 4, readout)
    return augmentation.vary_reconstruction(rng, pair)


def _random_grid(
    rng: Generator, scan: TrainingScan, lines: int, device: torch.device
) -> tuple[Tensor, Spacing]:
    """Any axis as the phase axis, either way round, and often another voxel size."""
    thick = slice_axis(scan.spacing)
    order = sorted(rng.permutation(3).tolist(), key=lambda axis: AXES[axis] != thick)
    volume = scan.voxels.to(device).float().permute(order)
    volume = augmentation.random_flips(rng, volume, range(3))
    chance = rng.random()
    zoom = [1.0] * 3
    if chance < 0.33:
        zoom = [log_uniform(rng, 0.65, 1.3)] * 3
    elif chance < 0.55:  # the reduced grid on which motion is estimated
        zoom[:2] = [log_uniform(rng, 0.3, 0.6)] * 2
    if thick:
        zoom[0] = 1.0
    zoom[2] = min(zoom[2], lines / volume.shape[2])
    # Sizes are rounded so that few FFT plans serve them all.
    shape = [
        size if factor == 1 else max(8, int(size * factor) // 8 * 8)
        for size, factor in zip(volume.shape, zoom, strict=True)
    ]
    a, b, c = (scan.spacing[order[axis]] * volume.shape[axis] / shape[axis] for axis in range(3))
    return resize(volume, shape).abs(), (a, b, c)


def _random_block(rng: Generator, volume: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Slices are mirrored where there are too few; the other axes are padded with air."""
    count = len(volume)
    first = round(rng.uniform(0.2, 0.8) * count) - shape[0] // 2
    index = torch.arange(first, first + shape[0], device=volume.device) % (2 * count)
    volume = volume[torch.minimum(index, 2 * count - 1 - index)]
    volume = augmentation.random_window(rng, volume, -2, shape[1])
    return augmentation.random_window(rng, volume, -1, shape[2])


def _random_trace(rng: Generator, kind: traces.MotionKind | None, lines: int) -> traces.Trace:
    """The slab's axes are arbitrary, so the movement's axes and centre are drawn too."""
    if kind is None:
        return np.zeros((lines, 6))
    severity = log_uniform(rng, 0.3, 2.5) if kind == "breath" else log_uniform(rng, 0.5, 6)
    movements = int(rng.integers(1, 5)) if kind == "sudden" else None
    trace = traces.DRAW[kind](rng, lines, severity, movements)
    if rng.random() < 0.3:  # nobody lies perfectly still between movements
        trace += traces.drift(rng, lines, log_uniform(rng, 0.03, 0.5))
    if rng.random() < 0.5:
        trace *= rng.random(6) ** 2 * 0.9 + 0.1  # real movements favour a few directions
    turned = torch.from_numpy(trace[:: rng.choice([-1, 1])] * rng.choice([-1, 1], 6))
    if kind != "breath":
        turned = poses.permute(turned, rng.permutation(3).tolist())
    return poses.about(turned, torch.from_numpy(rng.uniform(-40, 40, 3))).numpy()
