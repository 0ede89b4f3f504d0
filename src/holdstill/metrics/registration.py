"""Rigid registration of a rescan to the image that it is to judge.

The reference is the one that is resampled: interpolating the image would blur the very
artefacts that are being measured.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.metrics.filters import gaussian_blur
from holdstill.metrics.foreground import foreground, peak
from holdstill.metrics.interpolation import sample_linear, sample_spline, spline_coefficients

BLUR_LEVELS_MM = (6.0, 3.0)
SAMPLE_POINTS = 60_000
LEAST_CORRELATION = 0.5
"""Below this the two scans do not show the same anatomy in the same contrast."""


@dataclass(frozen=True)
class Registration:
    """A reference brought into line with an image."""

    volume: Tensor
    """The reference on the image's grid and intensity scale; NaN where it has no data."""
    shift: tuple[float, ...]
    """How far the body's centre lies in the reference from where it is in the image, in mm."""
    rotation: tuple[float, ...]
    """The turn about that centre, as a rotation vector in degrees. Both are in world axes."""


class _Grid:
    """A volume and its place in the world, in millimetres."""

    def __init__(self, volume: Tensor, affine: NDArray[np.floating]) -> None:
        self.volume = volume.nan_to_num(0, 0, 0) / peak(volume)
        matrix = volume.new_tensor(affine)
        self.axes, self.origin = matrix[:3, :3], matrix[:3, 3]
        self.centre = self.to_world(foreground(volume).nonzero().to(volume.dtype).mean(0))

    def to_world(self, positions: Tensor) -> Tensor:
        return positions @ self.axes.T + self.origin

    def to_voxels(self, points: Tensor) -> Tensor:
        positions: Tensor = (points - self.origin) @ torch.linalg.inv(self.axes).T
        return positions

    def blurred(self, sigma_mm: float) -> Tensor:
        return gaussian_blur(self.volume, (sigma_mm / self.axes.norm(dim=0)).tolist())

    def detail(self, sigma_mm: float) -> Tensor:
        """Edges, all about equally strong, so that neither shading nor a blank margin decides."""
        return torch.tanh((self.blurred(sigma_mm) - self.blurred(2 * sigma_mm)) / 0.02)

    def depth(self, positions: Tensor) -> Tensor:
        """How many voxels inside the outermost ones each position lies, along each axis."""
        return torch.minimum(positions, positions.new_tensor(self.volume.shape) - 1 - positions)

    def trust(self, positions: Tensor) -> Tensor:
        """1 well inside the field of view, falling to 0 at its border, where filters go wrong."""
        margin = (0.15 * positions.new_tensor(self.volume.shape)).clamp(min=0.5)
        return ((self.depth(positions) + 0.5) / margin).clamp(0, 1).square().prod(-1)


def register(
    reference: Tensor,
    reference_affine: NDArray[np.floating],
    image: Tensor,
    image_affine: NDArray[np.floating],
) -> Registration:
    """Find the rigid movement that best correlates the reference with the image, and apply it.

    The affines map voxel indices to millimetres; the two grids may differ in every respect.
    """
    moving, fixed = _Grid(reference, reference_affine), _Grid(image, image_affine)
    pose = _find_pose(moving, fixed)
    coefficients = spline_coefficients(reference.nan_to_num(0, 0, 0))
    missing = (~reference.isfinite()).to(reference.dtype)
    indices = [torch.arange(n, device=image.device, dtype=image.dtype) for n in image.shape]
    slabs = []
    for rows in torch.split(indices[0], 8):
        voxels = torch.stack(torch.meshgrid(rows, *indices[1:], indexing="ij"), -1)
        positions = moving.to_voxels(_move(fixed.to_world(voxels), pose, fixed.centre))
        inside = moving.depth(positions).amin(-1) >= -0.1
        known = inside & (sample_linear(missing, positions) < 0.01)
        slabs.append(torch.where(known, sample_spline(coefficients, positions), torch.nan))
    volume = torch.cat(slabs)
    shared = foreground(volume) & image.isfinite()
    gain = image[shared].mean() / volume[shared].mean()
    return Registration(volume * gain, tuple(pose[:3].tolist()), tuple(pose[3:].tolist()))


def _move(points: Tensor, pose: Tensor, centre: Tensor) -> Tensor:
    identity = torch.eye(3, device=pose.device, dtype=pose.dtype)
    skew = torch.linalg.cross(identity, pose[3:].deg2rad().expand(3, 3))
    turn: Tensor = torch.linalg.matrix_exp(skew)
    return (points - centre) @ turn.T + centre + pose[:3]


def _find_pose(moving: _Grid, fixed: _Grid) -> Tensor:
    """Coarse to fine, from the headers' alignment and from that of the two bodies' centres."""
    # Points off the grid: on it, interpolation would favour shifts by half a voxel.
    draws = torch.rand(SAMPLE_POINTS, 3, generator=torch.Generator().manual_seed(0))
    positions = draws.to(fixed.volume) * (fixed.volume.new_tensor(fixed.volume.shape) - 1)
    still = torch.zeros_like(fixed.centre)
    poses = [torch.cat([shift, still]) for shift in (still, moving.centre - fixed.centre)]
    points = fixed.to_world(positions)
    for sigma in BLUR_LEVELS_MM:
        source, target = moving.blurred(sigma), sample_linear(fixed.blurred(sigma), positions)
        fits = [_refine(pose, moving, source, points, target, fixed.centre) for pose in poses]
        correlation, best = max(fits, key=lambda fit: fit[0])
        poses = [best]
    if correlation < LEAST_CORRELATION:
        raise HoldstillError(
            f"the reference could not be registered to the image (correlation {correlation:.2f})"
        )
    # No finer than both grids resolve, or their edges would not look alike.
    sigma = max(1.0, *(float(grid.axes.norm(dim=0).median()) for grid in (moving, fixed)))
    target = sample_linear(fixed.detail(sigma), positions)
    return _refine(best, moving, moving.detail(sigma), points, target, fixed.centre)[1]


def _refine(
    start: Tensor, moving: _Grid, source: Tensor, points: Tensor, target: Tensor, centre: Tensor
) -> tuple[float, Tensor]:
    """The highest correlation near a starting pose, and the pose that has it."""
    pose = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [pose], max_iter=40, tolerance_change=1e-5, line_search_fn="strong_wolfe"
    )

    def correlation() -> Tensor:
        positions = moving.to_voxels(_move(points, pose, centre))
        inside = moving.trust(positions.detach())
        # With little overlap anything correlates, so the missing share counts against it.
        enough = (inside.mean() / 0.05).clamp(max=1)
        weights = inside / inside.sum().clamp(min=1)
        a, b = (v - (weights * v).sum() for v in (sample_linear(source, positions), target))
        variances = (weights * a * a).sum() * (weights * b * b).sum()
        return enough * (weights * a * b).sum() / (variances + 1e-12).sqrt()

    def closure() -> Tensor:
        loss = 1000 * (1 - correlation())  # scaled so that steps are of the order of a millimetre
        (pose.grad,) = torch.autograd.grad(loss, pose)
        return loss.detach()

    optimiser.step(closure)  # type: ignore[no-untyped-call]
    return float(correlation().detach()), pose.detach()
