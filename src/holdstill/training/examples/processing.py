"""Everything but motion that scanners and pipelines do to an image.

Each function takes magnitude images of shape (version, slice, readout, phase) and treats all
versions alike. The restorer thereby learns that these features are not motion, and keeps them.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from holdstill.metrics.filters import gaussian_blur
from holdstill.training.augmentation import log_uniform, remap_contrast, smooth_field

Processing = Callable[[Generator, Tensor], Tensor]


def apply_random_processing(rng: Generator, images: Tensor, probability_scale: float) -> Tensor:
    """Apply each step of `PROCESSING_STEPS` with its probability times `probability_scale`."""
    for process, probability in PROCESSING_STEPS:
        if rng.random() < probability * probability_scale:
            images = process(rng, images)
    return images


def add_rician_noise(images: Tensor, deviation: float | Tensor) -> Tensor:
    """Add one realisation of complex noise to all versions, and return the magnitude."""
    real, imaginary = torch.randn(2, *images.shape[-3:], device=images.device) * deviation
    return torch.hypot(images + real, imaginary)


def _apply_response(rng: Generator, images: Tensor, response: Tensor, axis: int) -> Tensor:
    phase = smooth_field(rng, images[0], 3) * rng.choice([0, rng.uniform(0, 1.5)])
    spectrum = torch.fft.fft(images * torch.polar(torch.ones_like(phase), phase), dim=axis)
    filtered: Tensor = torch.fft.ifft(spectrum * response.view(-1, *[1] * (-1 - axis)), dim=axis)
    return filtered.abs()


def _draw_axes(rng: Generator) -> tuple[int, ...]:
    return ((-1,), (-1,), (-2,), (-1, -2), (-1, -2, -3))[rng.integers(5)]


def _get_frequencies(images: Tensor, axis: int) -> Tensor:
    frequencies: Tensor = torch.fft.fftfreq(images.shape[axis], device=images.device)
    return frequencies


def _truncate_kspace(rng: Generator, images: Tensor) -> Tensor:
    """Zero filling with Gibbs ringing, or a scanner's Fermi filter."""
    cutoff, steepness = rng.uniform(0.18, 0.48), log_uniform(rng, 20, 5000)
    for axis in _draw_axes(rng):
        response = ((cutoff - _get_frequencies(images, axis).abs()) * steepness).sigmoid()
        images = _apply_response(rng, images, response, axis)
    return images


def _apply_partial_fourier(rng: Generator, images: Tensor) -> Tensor:
    first_frequency = -rng.choice([0.125, 0.25, 0.375, rng.uniform(0.08, 0.4)])
    axis = int(rng.choice([-1, -1, -1, -2, -3]))
    response = (_get_frequencies(images, axis) >= first_frequency).float()
    return _apply_response(rng, images, response, axis)


def _apply_echo_train_decay(rng: Generator, images: Tensor) -> Tensor:
    """Weight bands of lines by their echo's amplitude, in centric or shifted linear order."""
    axis, echo_count = int(rng.choice([-1, -1, -1, -2])), int(rng.integers(3, 24))
    frequencies = _get_frequencies(images, axis)
    times = (
        2 * frequencies.abs() if rng.random() < 0.6 else (frequencies + rng.uniform(0.05, 0.5)) % 1
    )
    echo_indices = (times * echo_count).floor()
    oscillation = rng.choice([0, rng.uniform(0, 0.25)]) * (echo_indices % 2)
    response = (-echo_indices / echo_count * log_uniform(rng, 0.3, 2.5)).exp() * (1 - oscillation)
    return _apply_response(rng, images, response / response[0], axis)


def _smooth_images(rng: Generator, images: Tensor) -> Tensor:
    axes, sigma = _draw_axes(rng), log_uniform(rng, 0.35, 1.6)
    return gaussian_blur(images, [sigma * (axis in axes) for axis in (-3, -2, -1)])


def _sharpen_images(rng: Generator, images: Tensor) -> Tensor:
    detail = images - gaussian_blur(images, [log_uniform(rng, 0.6, 2.5)] * 2)
    return (images + detail * rng.uniform(0.2, 1.2)).clamp(min=0)


def _alias_field_of_view(rng: Generator, images: Tensor) -> Tensor:
    """Wrap-around: a displaced copy of the anatomy enters at both ends of an axis."""
    axis = int(rng.choice([-1, -1, -2]))
    size = images.shape[axis]
    overlap = int(size * rng.uniform(0.1, 0.35))
    position = torch.arange(size, device=images.device).view(-1, *[1] * (-1 - axis))
    leading = images.roll(overlap + size // 8, axis) * (position < overlap + size // 8)
    trailing = images.roll(-overlap - size // 8, axis) * (position >= size - overlap - size // 8)
    return images + (leading + trailing) * rng.uniform(0.4, 1)


def _add_noise(rng: Generator, images: Tensor) -> Tensor:
    """Spatially varying noise. The last version is the noise-free one, and gets only its floor."""
    field = (smooth_field(rng, images[0], 4) * rng.uniform(0, 0.4)).exp()
    deviation = log_uniform(rng, 0.004, 0.12) * field
    return torch.cat(
        [add_rician_noise(images[:-1], deviation), torch.hypot(images[-1:], deviation)]
    )


def _apply_bias_field(rng: Generator, images: Tensor) -> Tensor:
    field = smooth_field(rng, images[0], int(rng.integers(2, 5)))
    return images * (field * log_uniform(rng, 0.1, 1)).exp()


def _apply_slice_gains(rng: Generator, images: Tensor) -> Tensor:
    """Slice cross-talk, or slice-wise normalisation. The slices may lie along any axis."""
    axis = int(rng.choice([-3, -3, -2, -1]))
    size = images.shape[axis]
    pattern = (
        rng.normal(0, 0.3, size) if rng.random() < 0.3 else [index % 2 for index in range(size)]
    )
    gains = 1 - images.new_tensor(pattern) * log_uniform(rng, 0.02, 0.2)
    return images * gains.view(-1, *[1] * (-1 - axis))


def _equalise_contrast(rng: Generator, images: Tensor) -> Tensor:
    local_mean = gaussian_blur(images[-1], [log_uniform(rng, 6, 25)] * 2)
    return images * ((local_mean + rng.uniform(0.1, 0.4)) / 0.6) ** -rng.uniform(0.3, 1)


def _resample_images(rng: Generator, images: Tensor) -> Tensor:
    """Registration or distortion correction: linear interpolation on a rotated, warped grid."""
    _, *shape = images.shape
    z, x, y = (torch.arange(size, device=images.device) - (size - 1) / 2 for size in shape)
    z, x = z[:, None, None], x[:, None]
    angle = math.radians(rng.normal(0, log_uniform(rng, 0.5, 10)))
    tilt_x, tilt_y = rng.normal(0, 0.02, 2) * (rng.random() < 0.5)
    warp = smooth_field(rng, images[0], 3) * rng.uniform(0, 1.5)
    positions = (
        y * math.cos(angle) + x * math.sin(angle) + warp,
        x * math.cos(angle) - y * math.sin(angle) + warp * rng.uniform(-1, 1),
        z + tilt_x * x + tilt_y * y,
    )
    coordinates = (
        2 * position / (size - 1) for position, size in zip(positions, shape[::-1], strict=True)
    )
    grid = torch.stack([coordinate.expand(shape) for coordinate in coordinates], -1)
    return F.grid_sample(images[None], grid[None], padding_mode="reflection", align_corners=True)[0]


def _remap_intensities(rng: Generator, images: Tensor) -> Tensor:
    """Another contrast, or a parameter map: a masked, clipped negative power of the signal."""
    if rng.random() < 0.5:
        return remap_contrast(rng, images)
    threshold = rng.uniform(0.04, 0.2)
    inverted = ((images + rng.uniform(0, 0.1)).clamp(min=1e-3) / 0.3) ** -rng.uniform(0.5, 1.5)
    return inverted.clamp(max=rng.uniform(1, 4)) * (images[-2] > threshold)


def _mask_images(rng: Generator, images: Tensor) -> Tensor:
    """Skull stripping, or background removal."""
    sigma = rng.uniform(6, 14) if rng.random() < 0.65 else rng.uniform(1, 3)
    occupancy = gaussian_blur((images[-1] > 0.1).float(), [sigma / 2, sigma, sigma])
    threshold = rng.uniform(0.6, 0.85) if sigma > 3 else rng.uniform(0.05, 0.5)
    return images * (occupancy + 0.03 * smooth_field(rng, occupancy, 30) > threshold)


def _deface_images(rng: Generator, images: Tensor) -> Tensor:
    x, y = (torch.linspace(-1, 1, size, device=images.device) for size in images.shape[2:])
    angle = rng.uniform(0, 2 * math.pi) if rng.random() < 0.7 else math.pi / 2 * rng.integers(4)
    return images * (x[:, None] * math.cos(angle) + y * math.sin(angle) < rng.uniform(0.3, 0.9))


def _quantise_images(rng: Generator, images: Tensor) -> Tensor:
    """Store in few bits, with the brightest voxels clipped."""
    level_count = log_uniform(rng, 50, 250)
    return (images.clamp(max=rng.uniform(0.9, 2)) * level_count).round() / level_count


PROCESSING_STEPS: tuple[tuple[Processing, float], ...] = (
    (_alias_field_of_view, 0.05),
    (_add_noise, 0.15),
    (_apply_echo_train_decay, 0.12),
    (_apply_partial_fourier, 0.15),
    (_truncate_kspace, 0.27),
    (_smooth_images, 0.12),
    (_sharpen_images, 0.05),
    (_resample_images, 0.2),
    (_add_noise, 0.06),
    (_equalise_contrast, 0.15),
    (_remap_intensities, 0.06),
    (_mask_images, 0.22),
    (_apply_bias_field, 0.25),
    (_apply_slice_gains, 0.1),
    (_deface_images, 0.12),
    (_quantise_images, 0.3),
)
"""In the order in which they occur between the scanner and the stored file."""
