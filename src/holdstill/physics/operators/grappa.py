"""GRAPPA in hybrid space: image space across the phase-encoding axis, k-space along it.

The kernel is calibrated on the central lines of the same data. Motion during those lines corrupts
the kernel, which amplifies noise and leaves ghosts at 1 / acceleration of the field of view.
"""

import torch
from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.physics.chunks import chunks

SOURCE_OFFSETS = (-1, 0, 1, 2)
"""The acquired lines that predict a gap, counted from the last acquired line before it."""
READOUT_WINDOW_VOXELS = 4.0
"""Standard deviation of the Gaussian window over which the normal equations are pooled."""
TIKHONOV_WEIGHT = 1e-5
"""Relative to the mean diagonal element of the normal equations."""


def get_min_calibration_line_count(acceleration: int) -> int:
    """Return the extent of the kernel in lines, plus a margin that gives several fits."""
    return len(SOURCE_OFFSETS) * acceleration + 4


def reconstruct_grappa(images: Tensor, acceleration: int, calibration_line_count: int) -> Tensor:
    """Undersample coil images and synthesise the omitted lines.

    Args:
        images: Complex, with shape (coil, slice, readout, phase). The line count must be a multiple
            of `acceleration`.
        acceleration: Every n-th line is acquired, including the central one.
        calibration_line_count: The central lines that are all acquired. They stay in the result.

    Returns:
        Coil images with the shape of `images`.
    """
    _, _, readout_size, line_count = images.shape
    if calibration_line_count > line_count:
        raise HoldstillError(
            f"calibration_lines={calibration_line_count} exceeds the {line_count} lines of the scan"
        )
    device = images.device
    calibration_lines = torch.arange(calibration_line_count, device=device)
    calibration_lines -= calibration_line_count // 2
    source_offsets = torch.tensor(SOURCE_OFFSETS, device=device) * acceleration
    target_offsets = torch.arange(1, acceleration, device=device)
    fitted_lines = calibration_lines[
        -SOURCE_OFFSETS[0] * acceleration : -SOURCE_OFFSETS[-1] * acceleration
    ]
    acquired_lines = torch.arange(0, line_count, acceleration, device=device)
    position = torch.arange(readout_size, device=device) / READOUT_WINDOW_VOXELS
    distance = position[:, None] - position
    window = (-distance.square() / 2).exp() * (distance.abs() < 3)

    def gather_lines(hybrid: Tensor, lines: Tensor, offsets: Tensor) -> Tensor:
        return hybrid[:, :, (lines[:, None] + offsets) % line_count].flatten(3)

    def pool_readout(matrices: Tensor) -> Tensor:
        pooled = window @ torch.view_as_real(matrices).flatten(2)
        return torch.view_as_complex(pooled.view(*matrices.shape, 2))

    result = torch.empty_like(images)
    for slices in chunks(images.transpose(0, 1).shape, device):
        hybrid = torch.fft.fft(images[:, slices]).movedim(0, -1).contiguous()
        sources = gather_lines(hybrid, fitted_lines, source_offsets)
        gram = pool_readout(sources.mH @ sources)
        cross = pool_readout(sources.mH @ gather_lines(hybrid, fitted_lines, target_offsets))
        diagonal = gram.diagonal(dim1=-2, dim2=-1)
        diagonal += TIKHONOV_WEIGHT * diagonal.real.mean(-1, keepdim=True) + 1e-12
        kernel = torch.linalg.solve(gram, cross)
        synthesised = gather_lines(hybrid, acquired_lines, source_offsets) @ kernel
        calibration = hybrid[:, :, calibration_lines]
        gaps = hybrid.unflatten(2, (-1, acceleration))[:, :, :, 1:]
        gaps.copy_(synthesised.view(gaps.shape))
        hybrid[:, :, calibration_lines] = calibration
        result[:, slices] = torch.fft.ifft(hybrid.movedim(-1, 0))
    return result
