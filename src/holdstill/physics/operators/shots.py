"""Motion during a shot of a 3D scan.

A shot acquires one phase-encoding line, which is a plane of k-space, by stepping along a second
phase-encoding axis. The pose therefore varies along that axis of the plane.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from holdstill.results import Spacing

SEGMENT_COUNT = 3
"""A shot is modelled as this many segments with a constant pose."""


def acquire_segmented_shots(
    acquire: Callable[[Tensor], Tensor], poses: Tensor, spacing: Spacing, shot_line_count: float
) -> Tensor:
    """Acquire each segment of every shot in the pose interpolated at the segment's time.

    Args:
        acquire: Maps (line_count, 6) poses to complex images (..., slice, readout, phase).
        poses: The pose at the middle of each line's shot, in acquisition order.
        spacing: Voxel size in mm. The transverse axis with the shorter field of view is the second
            phase-encoding axis.
        shot_line_count: The duration of a shot, in units of the interval between rows of `poses`.
    """
    spectrum = torch.empty(0)
    line_indices = torch.arange(len(poses), device=poses.device)
    for segment in range(SEGMENT_COUNT):
        delay = ((segment + 0.5) / SEGMENT_COUNT - 0.5) * shot_line_count
        times = (line_indices + delay).clamp(0, len(poses) - 1)
        earlier, later = poses[times.floor().long()], poses[times.ceil().long()]
        images = acquire(earlier.lerp(later, times.frac()[:, None]))
        axis = -3 if images.shape[-3] * spacing[0] <= images.shape[-2] * spacing[1] else -2
        frequencies = torch.fft.fftfreq(images.shape[axis], device=images.device)
        is_pending = frequencies >= segment / SEGMENT_COUNT - 0.5
        current = torch.fft.fft(images, dim=axis)
        mask = is_pending.view(-1, *[1] * (-1 - axis))
        spectrum = torch.where(mask, current, spectrum) if segment else current
    result: Tensor = torch.fft.ifft(spectrum, dim=axis)
    return result
