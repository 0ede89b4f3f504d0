"""Smaller grids on which to do the same work: cropped to the body, or band-limited."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.networks.layers import SIZE_STEP
from holdstill.results import Spacing

BODY_LEVEL = 0.15
"""Of bright tissue."""
BODY_MARGIN, BOX_STEP = 4, 8
"""Voxels. FFTs are several times slower where a size has no small factors."""


def round_down(size: float) -> int:
    """A number of lines that the networks take. Adding empty lines instead blinds the detector."""
    return int(size // SIZE_STEP) * SIZE_STEP


def shape_at(shape: Sequence[int], spacing: Sequence[float], millimetres: float) -> list[int]:
    """Sizes for about this spacing, along the axes that are finer."""
    return [
        min(size, max(SIZE_STEP, round_down(size * step / millimetres + 2)))
        for size, step in zip(shape, spacing, strict=True)
    ]


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Crop or zero-fill k-space. The field of view and voxel 0 stay, and line k stays line k."""
    for axis, size in enumerate(shape):
        if size != volume.shape[axis]:
            matrix = resampling(volume.shape[axis], size, volume.device).to(volume)
            if axis == volume.ndim - 1:
                volume = volume @ matrix.T
            else:
                before, after = volume.shape[:axis], volume.shape[axis + 1 :]
                columns = volume.reshape(math.prod(before), -1, math.prod(after))
                volume = (matrix.expand(len(columns), -1, -1) @ columns).view(*before, size, *after)
    return volume.contiguous()


def resampling(old: int, new: int, device: torch.device) -> Tensor:
    """`resize` along one axis as a (new, old) matrix: quicker than two FFTs of a volume."""
    spectrum = torch.fft.rfft(torch.eye(old, device=device), dim=0, norm="forward")
    matrix: Tensor = torch.fft.irfft(
        spectrum[: (min(old, new) + 1) // 2], new, dim=0, norm="forward"
    )
    return matrix.contiguous()


def frequencies(shape: Sequence[int], spacing: Spacing, device: torch.device) -> list[Tensor]:
    """Cycles per millimetre along each axis of `torch.fft.rfftn`, ready to broadcast."""
    return [
        torch.fft.fftfreq(shape[0], spacing[0], device=device)[:, None, None],
        torch.fft.fftfreq(shape[1], spacing[1], device=device)[:, None],
        torch.fft.rfftfreq(shape[2], spacing[2], device=device),
    ]


def respaced(spacing: Spacing, old: Sequence[int], new: Sequence[int]) -> Spacing:
    """The voxel size after `resize`."""
    z, r, p = (step * before / after for step, before, after in zip(spacing, old, new, strict=True))
    return z, r, p


def gaussian(
    shape: Sequence[int], spacing: Spacing, deviation: float, device: torch.device
) -> Tensor:
    """The gain on `torch.fft.rfftn` of a Gaussian filter, whose deviation is in millimetres."""
    z, r, p = (
        (-2 * (math.pi * deviation * f).square()).exp() for f in frequencies(shape, spacing, device)
    )
    return z * r * p


def filtered(volume: Tensor, gain: Tensor) -> Tensor:
    """`gain` is on `torch.fft.rfftn`."""
    result: Tensor = torch.fft.irfftn(torch.fft.rfftn(volume).mul_(gain), volume.shape)
    return result


def blur(volume: Tensor, spacing: Spacing, deviation: float) -> Tensor:
    return filtered(volume, gaussian(volume.shape, spacing, deviation, volume.device))


def body_box(volume: Tensor, level: float) -> tuple[slice, slice]:
    """The slices and readout positions that hold the body. Ghosts stay within them."""
    occupied = (volume[..., ::2] > BODY_LEVEL * level).sum(2, dtype=torch.int16) > 2
    box = []
    for axis in range(2):
        (found,) = (occupied.sum(1 - axis) > 2).nonzero(as_tuple=True)
        first, last = (int(found[0]), int(found[-1])) if len(found) else (0, volume.shape[axis])
        size = min(
            math.ceil((last + 1 - first + 2 * BODY_MARGIN) / BOX_STEP) * BOX_STEP,
            volume.shape[axis],
        )
        start = max(0, min((first + last + 1 - size) // 2, volume.shape[axis] - size))
        box.append(slice(start, start + size))
    return box[0], box[1]


def for_networks(volume: Tensor) -> Tensor:
    """A batch of one, of a valid size: padded across the phase axis, band-limited along it."""
    slices, readout, phase = volume.shape
    volume = resize(volume, (slices, readout, round_down(phase)))[None]
    return F.pad(volume, [0, 0, 0, -readout % SIZE_STEP, 0, -slices % SIZE_STEP], "replicate")


def from_networks(batch: Tensor, shape: Sequence[int]) -> Tensor:
    """The inverse of `for_networks`."""
    return resize(batch[0, : shape[0], : shape[1]], shape)


def smooth(volume: Tensor, reach: int) -> Tensor:
    """A 1-2-1 filter along each axis, with its taps `reach` voxels apart."""
    for axis in range(3):
        volume = (volume.roll(reach, axis) + volume.roll(-reach, axis)).add_(volume, alpha=2) / 4
    return volume
