"""Making a few people's scans stand for other people, contrasts and scanners.

Volumes are (slices, readout, phase) with bright tissue at 1.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def window(volume: Tensor, axis: int, start: int, size: int) -> Tensor:
    """`size` voxels from `start` along a negative axis, with zeros beyond the volume."""
    margins = [0, 0] * (-1 - axis) + [-start, start + size - volume.shape[axis]]
    return F.pad(volume, margins)


def random_window(rng: Generator, volume: Tensor, axis: int, size: int) -> Tensor:
    """A random part of a longer axis, or a shorter one at a random place among zeros."""
    spare = volume.shape[axis] - size
    return window(volume, axis, int(rng.integers(min(0, spare), max(0, spare) + 1)), size)


def random_flips(rng: Generator, volume: Tensor, axes: Sequence[int]) -> Tensor:
    return volume.flip([axis for axis in axes if rng.random() < 0.5])


def smooth_field(rng: Generator, like: Tensor, knots: int) -> Tensor:
    """Random values of about unit size that vary `knots` times along the phase axis."""
    shape = [max(2, round(knots * size / like.shape[2])) for size in like.shape]
    coarse = like.new_tensor(rng.standard_normal((1, 1, *shape)))
    field: Tensor = F.interpolate(coarse, like.shape, mode="trilinear", align_corners=True)
    return field[0, 0]


def vary_brightness(rng: Generator, volume: Tensor) -> Tensor:
    """Another gamma and gain."""
    return volume.clamp(min=0) ** log_uniform(rng, 0.75, 1.35) * log_uniform(rng, 0.85, 1.15)


def vary_tissue(rng: Generator, volume: Tensor) -> Tensor:
    """At random: another contrast, lesions, and the shading of a receive coil."""
    volume = vary_brightness(rng, volume)
    if rng.random() < 0.3:
        volume = remap_contrast(rng, volume)
    if rng.random() < 0.5:
        field = smooth_field(rng, volume, round(log_uniform(rng, 14, 70)))
        lesions = ((field - rng.uniform(1.2, 1.8)) * log_uniform(rng, 3, 20)).clamp(0, 1)
        share = lesions * (volume > 0.15) * rng.uniform(0.4, 1)
        volume = volume + share * (rng.uniform(0.1, 1.2) - volume)
    return volume * (smooth_field(rng, volume, 3) * rng.uniform(0, 0.3)).exp()


def vary_reconstruction(rng: Generator, pair: Tensor) -> Tensor:
    """What scanners and pipelines do afterwards, alike to (moved, still): filter, and mask.

    A filter along the phase axis weakens the outer lines, as motion does. Only by seeing both can
    the detector learn the difference.
    """
    if rng.random() < 0.6:
        share = rng.uniform(0.2, 1)
        for axis in (-3, -2, -1):
            if rng.random() < (0.8 if axis == -1 else 1 - share):
                pair = _filter(rng, pair, axis)
    if rng.random() < 0.4:
        noise = torch.randn(2, *pair.shape[-3:], device=pair.device) * log_uniform(rng, 0.002, 0.03)
        pair = torch.hypot(pair + noise[0], noise[1])
    if rng.random() < 0.2:
        body = F.avg_pool2d(pair[1], 5, 1, 2) > rng.uniform(0.1, 0.35)
        pair = pair * F.max_pool2d(body.to(pair.dtype), 5, 1, 2)
    return pair.abs() * log_uniform(rng, 0.75, 1.3)


def _filter(rng: Generator, pair: Tensor, axis: int) -> Tensor:
    """Along one axis: a smooth fall-off, zero filling, partial Fourier, or a linear resampling."""
    volumes = pair.movedim(axis, -1)
    size = volumes.shape[-1]
    frequency = torch.fft.rfftfreq(size, device=pair.device)
    kind = rng.random()
    if kind < 0.35:
        gain = (-((frequency / log_uniform(rng, 0.2, 0.7)) ** rng.uniform(1.3, 3))).exp()
    elif kind < 0.75:
        passed = torch.sigmoid((rng.uniform(0.25, 0.5) - frequency) * log_uniform(rng, 15, 500))
        floor = rng.choice([0, 0, 0.5])  # zero-filled partial Fourier keeps half of an outer line
        gain = floor + (1 - floor) * passed
    else:
        # An oblique grid: the offset between old and new voxels changes across the volume.
        offset = (smooth_field(rng, volumes[0], 2) * log_uniform(rng, 0.1, 3)) % 1
        blur = offset * (1 - offset)
        mixed = (volumes.roll(1, -1) + volumes.roll(-1, -1) - 2 * volumes) * blur / 2
        return (volumes + mixed).movedim(-1, axis)
    filtered: Tensor = torch.fft.irfft(torch.fft.rfft(volumes) * gain, size)
    return filtered.movedim(-1, axis)


def remap_contrast(rng: Generator, volume: Tensor) -> Tensor:
    """A random curve on the local mean; the fine texture passes by it, as it would in a scanner."""
    bends = int(rng.integers(4, 8))
    curve = volume.new_tensor([0, *rng.uniform(0.15, 1, bends - 1), rng.uniform(0.6, 1.3)])
    smooth = (volume + F.avg_pool2d(volume, 3, 1, 1)) / 2
    place = ((smooth - 0.05) * bends / 1.1).clamp(0, bends - 1e-3)
    below = place.long()
    return (curve[below].lerp(curve[below + 1], place - below) + (volume - smooth) / 2).abs()
