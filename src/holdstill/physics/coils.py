"""Random receive coils: smooth complex maps that stay with the scanner."""

import math
from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.physics.acquisition import harmonics

RING_RADIUS = 1.5  # in half fields of view
FITTED_POSITIONS = 16


def draw_sensitivity(
    rng: Generator, shape: Sequence[int], coils: int, phase: float, device: torch.device
) -> Tensor:
    """Maps of a ring of coils round the slice axis, in the form that `Acquisition` takes.

    One coil is uniform. `phase` is about how many radians each map turns from the centre of the
    field of view to its edge.
    """
    z, x, y = torch.meshgrid(
        torch.linspace(-1, 1, shape[0], device=device),
        torch.linspace(-1, 1, shape[1], device=device),
        torch.arange(FITTED_POSITIONS, device=device) * 2 / FITTED_POSITIONS - 1,
        indexing="ij",
    )
    terms = torch.stack([z, x, y, z * x, z * y, x * y, x * x - z * z], -1)
    maps = []
    first_angle = rng.uniform(0, 2 * math.pi)
    for coil in range(coils):
        angle = first_angle + 2 * math.pi * coil / coils
        across = x * math.cos(angle) + y * math.sin(angle)
        gain = (across * RING_RADIUS * (coils > 1) / 2).exp()
        turn = torch.tensor(rng.normal(0, phase / 2, 7), dtype=torch.float32, device=device)
        maps.append(torch.polar(gain, terms @ turn))
    waves = harmonics(FITTED_POSITIONS, torch.device("cpu"))
    coefficients: Tensor = torch.stack(maps) @ torch.linalg.pinv(waves).to(device)
    return coefficients


def combined_gain(sensitivity: Tensor, lines: int) -> Tensor:
    """The root sum of squares of the maps, which a scanner divides out."""
    waves = harmonics(lines, sensitivity.device)
    return torch.stack([(coil @ waves).abs().square() for coil in sensitivity]).sum(0).sqrt()
