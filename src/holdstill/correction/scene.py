"""A scan as the motion estimator sees it: cropped, and coarse across the phase axis."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from holdstill.correction.grid import filtered, frequencies, resize, respaced, round_down, smooth
from holdstill.networks.layers import SIZE_STEP
from holdstill.physics.acquisition import Acquisition
from holdstill.physics.fourier import centred
from holdstill.physics.poses import from_pairs
from holdstill.results import Spacing

ACROSS_MM, PLANAR_MM = 2.0, 1.4
FINEST_ALONG_MM = 0.9
PASSBAND = 0.46
"""Cycles per voxel across the phase axis. Turns carry what lies beyond it off the grid."""
WHITENING_KNEE = 0.03
"""Cycles per millimetre, below which anatomy's spectrum is not flattened."""


def conjugate_gradients(
    normal: Callable[[Tensor], Tensor], target: Tensor, iterations: int
) -> Tensor:
    """Solve normal(x) = target from x = 0, for a positive definite linear map."""
    solution = torch.zeros_like(target)
    residual = direction = target
    size = residual.square().sum()
    for _ in range(iterations):
        curved = normal(direction)
        step = size / (direction * curved).sum().clamp(min=1e-30)
        solution = solution + step * direction
        residual = residual - step * curved
        last_size, size = size, residual.square().sum()
        direction = residual + size / last_size.clamp(min=1e-30) * direction
    return solution


class Scene:
    """Poses here are (lines, 2, 6) pairs, for lines +k and -k, about the scene's centre voxel.

    Inside the body a magnitude image is nearly the real part, which averages each such pair.
    A `planar` scene is a stack of 2D slices, in which only movement within them can be undone.
    """

    def __init__(self, image: Tensor, spacing: Spacing, planar: bool = False) -> None:
        self.image, self.spacing, self.planar = image, spacing, planar
        self.shape = tuple(image.shape)
        self.lines = self.shape[2] // 2
        self.frequencies = frequencies(self.shape, spacing, image.device)

    @classmethod
    def of(cls, body: Tensor, spacing: Spacing, planar: bool = False) -> Scene:
        """The scene of a scaled (slices, readout, phase) volume that is cropped to the body."""
        finest = (
            (*spacing[:1], PLANAR_MM, spacing[2])
            if planar
            else (ACROSS_MM, ACROSS_MM, FINEST_ALONG_MM)
        )
        shape = [
            max(SIZE_STEP, round_down(min(size, size * step / least + 2)))
            for size, step, least in zip(body.shape, spacing, finest, strict=True)
        ]
        return cls(body, spacing, planar).resized(shape)

    def resized(self, shape: Sequence[int]) -> Scene:
        """The same field of view on another grid. Separate slices stay as they are."""
        if self.planar:
            shape = self.shape[0], *shape[1:]
        spacing = respaced(self.spacing, self.shape, shape)
        return Scene(resize(self.image, shape), spacing, self.planar)

    def coarser(self, scale: float) -> Scene:
        """The same lines, with fewer samples across them."""
        return self.resized(
            [*(round_down(size * scale + 2) for size in self.shape[:2]), self.shape[2]]
        )

    def inner(self, lines: int) -> Scene:
        """The same scene with at most its first `lines` lines."""
        return self.resized((*self.shape[:2], min(round_down(2 * lines), self.shape[2])))

    @cached_property
    def whitening(self) -> Tensor:
        """Evens out anatomy's spectrum. It depends on |k| alone, so it commutes with motion."""
        z, r, p = self.frequencies
        return (z.square() + r.square() + p.square() + WHITENING_KNEE**2).sqrt() * 10

    @cached_property
    def passband(self) -> Tensor:
        z, r, _ = self.frequencies
        radius = torch.hypot(z * (0 if self.planar else self.spacing[0]), r * self.spacing[1])
        return ((PASSBAND - radius) * 12 + 0.5).clamp(0, 1)

    @cached_property
    def freedom(self) -> Tensor:
        """(n, 6): the directions in which a pose may change."""
        every = torch.eye(6, device=self.image.device)
        return every[1:4] if self.planar else every

    def positions(self) -> Tensor:
        """(slices, readout, phase, 3), in millimetres from the centre voxel."""
        sizes = zip(self.shape, self.spacing, strict=True)
        axes = (centred(size, self.image.device) * step for size, step in sizes)
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)

    def lines_under(self, frequency: float) -> int:
        """How many lines are coarser than this many cycles per millimetre."""
        return int((self.frequencies[2] < frequency).sum())

    def mask(self, lines: Sequence[int] | Tensor) -> Tensor:
        """1 for these lines and 0 for the others."""
        mask = self.image.new_zeros(self.lines)
        mask[lines] = 1
        return mask

    def whiten(self, volume: Tensor) -> Tensor:
        return filtered(volume, self.whitening**1.5 * self.passband)

    def tissue_weight(self, volume: Tensor) -> Tensor:
        """For squared errors of whitened volumes: none in the air, and less at strong edges."""
        energy = smooth(smooth(smooth(self.whiten(volume).square(), 1), 2), 3)
        return (smooth(volume, 1) * 10 - 0.5).clamp(0, 1) / (energy + energy.mean() + 1e-20)

    def acquisition(self, pairs: Tensor) -> Acquisition:
        poses = from_pairs(pairs[: self.lines], self.shape[2])
        return Acquisition(self.shape, self.spacing, poses)
