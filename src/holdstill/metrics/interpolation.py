"""Reading a volume between its voxels. Positions are (..., 3), in voxels."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.metrics.filters import along


def sample_linear(volume: Tensor, positions: Tensor) -> Tensor:
    """Trilinear interpolation; beyond the border the nearest voxel is repeated."""
    grid = ((2 * positions + 1) / positions.new_tensor(volume.shape) - 1).flip(-1)
    values = F.grid_sample(
        volume[None, None], grid.view(1, 1, 1, -1, 3), padding_mode="border", align_corners=False
    )
    return values.view(positions.shape[:-1])


def spline_coefficients(volume: Tensor) -> Tensor:
    """The cubic B-spline that passes through every voxel, for `sample_spline`."""
    for axis, length in enumerate(volume.shape):
        index = torch.arange(length, device=volume.device)
        identity = torch.eye(length, device=volume.device, dtype=volume.dtype)
        neighbours = (
            identity[(index - 1).clamp(min=0)] + identity[(index + 1).clamp(max=length - 1)]
        )
        inverse = torch.linalg.inv((4 * identity + neighbours) / 6)
        volume = along(inverse * (inverse.abs() > 1e-9), volume, axis)
    return volume


def sample_spline(coefficients: Tensor, positions: Tensor) -> Tensor:
    """Cubic interpolation, which blurs far less than trilinear.

    Along each axis the four taps are two linear reads, so the 64 taps are eight trilinear ones.
    """
    base = positions.floor()
    t = positions - base
    second_tap, fourth_tap = (3 * t**3 - 6 * t**2 + 4) / 6, t**3 / 6
    lower_weight = (1 - t) ** 3 / 6 + second_tap
    weights = lower_weight, 1 - lower_weight
    reads = base - 1 + second_tap / weights[0], base + 1 + fourth_tap / weights[1]
    values = positions.new_zeros(positions.shape[:-1])
    for i, j, k in product((0, 1), repeat=3):
        position = torch.stack([reads[i][..., 0], reads[j][..., 1], reads[k][..., 2]], -1)
        weight = weights[i][..., 0] * weights[j][..., 1] * weights[k][..., 2]
        values += weight * sample_linear(coefficients, position)
    return values
