"""Separable Gaussian filtering."""

from collections.abc import Sequence

import torch
from torch import Tensor


def along(matrix: Tensor, volume: Tensor, axis: int) -> Tensor:
    """Apply a (new length, old length) matrix to every row of voxels along one axis."""
    return (volume.movedim(axis, -1) @ matrix.T).movedim(-1, axis)


def gaussian_blur(volume: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Blur the last len(sigmas) axes. Sigmas are in voxels; 0 leaves an axis alone.

    The kernel is cut at the border and scaled back to a sum of 1, so a constant stays constant.
    """
    for axis, sigma in enumerate(sigmas, start=-len(sigmas)):
        if sigma > 0:
            position = torch.arange(volume.shape[axis], device=volume.device, dtype=volume.dtype)
            distance = (position[:, None] - position) / sigma
            # Cutting the tails keeps denormal numbers, which are slow, out of the product.
            kernel = torch.exp(-0.5 * distance.square()) * (distance.abs() <= 4)
            volume = along(kernel / kernel.sum(1, keepdim=True), volume, axis)
    return volume
