"""Motion-free objects to simulate on: blocks of training scans, varied, and synthetic phantoms.

Volumes have shape (slice, readout, phase), with bright tissue at 1.
"""

import math
from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.metrics.filters import along, gaussian_blur
from holdstill.physics.frame import slice_axis
from holdstill.results import AXES, Spacing
from holdstill.training.augmentation import log_uniform, remap_contrast, smooth_field
from holdstill.training.scans import TrainingScan

SINC_WINDOW_VOXELS = 8.0
MIN_SAMPLING_STEP = 0.9
"""In source voxels. Finer sampling gives images that are smoother than a scanner's."""
MIN_BLOCK_SOURCE_SIZE = 40
"""A scan axis with fewer voxels can only be the slice axis."""


def resample_block(
    volumes: Tensor, shape: Sequence[int], steps: Sequence[float], centres: Sequence[float]
) -> Tensor:
    """Sample the last three axes of `volumes` on a new grid, by windowed sinc interpolation.

    Args:
        shape: The size of the result along those axes.
        steps: The new voxel size, in source voxels. A step of 1 copies voxels exactly.
        centres: The position of the result's centre, in source voxels. Beyond the source, slices
            are mirrored and the other axes are zero.
    """
    for axis, size, step, centre in zip((-3, -2, -1), shape, steps, centres, strict=True):
        source_size = volumes.shape[axis]
        positions = (torch.arange(size, device=volumes.device) - size // 2) * step + round(centre)
        if axis == -3:
            last = max(1, source_size - 1)
            positions = last - (positions % (2 * last) - last).abs()
        width = max(1.0, abs(step))
        distance = (positions[:, None] - torch.arange(source_size, device=volumes.device)) / width
        kernel = distance.sinc() * (-(distance / SINC_WINDOW_VOXELS).square() / 2).exp() / width
        volumes = along(kernel * (kernel.abs() > 1e-5), volumes, axis)
    return volumes.contiguous()


def draw_block(
    rng: Generator, scan: TrainingScan, shape: Sequence[int], device: torch.device
) -> tuple[Tensor, Spacing]:
    """Return a block of `scan` in a random orientation and resolution, and its voxel size in mm."""
    thick_axis = slice_axis(scan.spacing)
    order = sorted(
        rng.permutation(3).tolist(),
        key=lambda axis: (
            AXES[axis] != thick_axis,
            scan.voxels.shape[axis] >= MIN_BLOCK_SOURCE_SIZE,
        ),
    )
    volume = scan.voxels.to(device).float().permute(order)
    spacing = [scan.spacing[axis] for axis in order]
    fitting_step = volume.shape[2] / shape[2] * rng.uniform(0.85, 1.25)
    phase_step = fitting_step if rng.random() < 0.6 or fitting_step > 1.3 else 1.0
    phase_step = max(phase_step, MIN_SAMPLING_STEP)
    readout_step = max(MIN_SAMPLING_STEP, phase_step * spacing[2] / spacing[1])
    slice_step = 1.0
    if not thick_axis and len(volume) >= MIN_BLOCK_SOURCE_SIZE:
        aspect_ratio = rng.uniform(2, 5) if rng.random() < 0.2 else log_uniform(rng, 0.9, 1.3)
        slice_step = max(MIN_SAMPLING_STEP, aspect_ratio * phase_step * spacing[2] / spacing[0])
    steps = slice_step, readout_step, phase_step
    offsets = rng.uniform(-1, 1, 3) * (0.27, 0.22, 0.04)
    centres = [size * (0.5 + offset) for size, offset in zip(volume.shape, offsets, strict=True)]
    z, r, p = (step * size for step, size in zip(steps, spacing, strict=True))
    return resample_block(volume, shape, steps, centres).abs(), (z, r, p)


def vary_anatomy(rng: Generator, volume: Tensor, spacing: Spacing, *, is_stripped: bool) -> Tensor:
    """Change the contrast, texture and shading. A skull-stripped brain usually gets a scalp."""
    volume = volume ** log_uniform(rng, 0.7, 1.5)
    if rng.random() < 0.2:
        volume = remap_contrast(rng, volume)
    if is_stripped and rng.random() < 0.8:
        volume = _add_scalp(rng, volume, spacing)
    if rng.random() < 0.4:
        field = smooth_field(rng, volume, round(log_uniform(rng, 12, 60)))
        mask = ((field - rng.uniform(1.2, 1.8)) * log_uniform(rng, 3, 20)).clamp(0, 1)
        volume = volume + mask * (volume > 0.15) * rng.uniform(0.4, 1) * (rng.random() - volume)
    if rng.random() < 0.5:  # compression removed the finest texture of many training scans
        texture = _draw_texture(rng, volume, log_uniform(rng, 0.3, 0.9))
        volume = volume * (1 + texture * log_uniform(rng, 0.005, 0.05))
    return volume.abs() * (smooth_field(rng, volume, 3) * rng.uniform(0, 0.25)).exp()


def draw_phantom(rng: Generator, volume: Tensor) -> Tensor:
    """Return a piecewise constant object: `volume` quantised, or a vessel with periodic inserts."""
    if rng.random() < 0.5:
        level_count = int(rng.integers(1, 5))
        smooth = gaussian_blur(volume, [rng.uniform(0, 2)] * 3)
        return (smooth * level_count + rng.uniform(0.4, 0.8)).floor().clamp(
            max=level_count
        ) / level_count
    readout, phase = (
        torch.arange(size, device=volume.device) - size * rng.uniform(0.45, 0.55)
        for size in volume.shape[1:]
    )
    angle = rng.uniform(0, math.pi) * (rng.random() < 0.4)
    x = readout[:, None] * math.cos(angle) + phase * math.sin(angle)
    y = phase * math.cos(angle) - readout[:, None] * math.sin(angle)
    radius = torch.stack([x, y]).norm(int(rng.choice([2, 2, 4, 12])), dim=0) / len(phase)
    period, duty_cycle = log_uniform(rng, 4, 40), rng.uniform(0.1, 0.5)
    is_row, is_column = (coordinate / period % 1 < duty_cycle for coordinate in (x, y))
    pattern = (is_row | is_column, is_row & is_column, is_column)[rng.integers(3)]
    outer_radius = rng.uniform(0.25, 0.47)
    inserts = pattern & (radius < outer_radius * rng.uniform(0.4, 1))
    image = (radius < outer_radius) * (1 - inserts * rng.uniform(0.5, 1.2)).clamp(min=0)
    phantom: Tensor = image.expand_as(volume).contiguous()
    return phantom


def draw_lesion_contrast(rng: Generator, like: Tensor, spacing: Spacing) -> Tensor:
    """Return the relative contrast of a few small, sharp-edged bright and dark lesions."""
    count = max(1, round(like.numel() / 30_000))
    seeds = like.new_zeros(like.numel())
    indices = torch.as_tensor(rng.integers(like.numel(), size=count), device=like.device)
    seeds[indices] = like.new_tensor(rng.choice([-1, 1], count) * rng.uniform(0.55, 1.5, count))
    sigma_mm = min(spacing) * log_uniform(rng, 1.1, 3.5)
    sigmas = [sigma_mm / size for size in spacing]
    peak_gain = math.prod(max(1.0, sigma * math.sqrt(2 * math.pi)) for sigma in sigmas)
    blobs = gaussian_blur(seeds.view(like.shape), sigmas) * peak_gain
    profile = ((blobs.abs() - 0.35) * max(sigmas) * rng.uniform(0.8, 2)).clamp(0, 1)
    return profile * blobs.sign() * rng.uniform(0.15, 0.6)


def _draw_texture(rng: Generator, like: Tensor, sigma: float) -> Tensor:
    generator = torch.Generator(like.device).manual_seed(int(rng.integers(1 << 62)))
    noise = torch.randn(like.shape, generator=generator, device=like.device)
    texture = gaussian_blur(noise, [sigma] * 3)
    return texture / texture.std()


def _add_scalp(rng: Generator, volume: Tensor, spacing: Spacing) -> Tensor:
    """Surround the brain with marrow and fat, whose sharp edges cause most of the ringing."""
    sigma_mm = 9.0
    occupancy = gaussian_blur((volume > 0.04).float(), [sigma_mm / size for size in spacing])
    distance_mm = -sigma_mm * torch.special.ndtri(occupancy.clamp(1e-3, 0.99))
    texture = _draw_texture(rng, volume, rng.uniform(0.8, 2))
    distance_mm = distance_mm + 0.8 * smooth_field(rng, volume, 14) + 0.25 * texture
    volume = volume * rng.uniform(0.5, 1)
    inner_mm = rng.uniform(2, 4)
    for brightness in (rng.uniform(0, 0.7), rng.uniform(0.4, 1.3)):
        outer_mm = inner_mm + rng.uniform(2, 6)
        shell = ((distance_mm - inner_mm) * 3).sigmoid() * ((outer_mm - distance_mm) * 3).sigmoid()
        volume = volume + shell * brightness * (0.25 * texture).exp()
        inner_mm = outer_mm + rng.uniform(1, 3)
    return volume
