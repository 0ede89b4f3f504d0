"""Slabs with labels, from a simulated acquisition, a real pair or a real motion-free scan."""

from dataclasses import dataclass, replace

import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.correction.preprocessing.orientation import choose_slab_frame
from holdstill.metrics.filters import gaussian_blur
from holdstill.networks.assessment_features import FOREGROUND_LEVEL
from holdstill.physics.frame import tissue_level
from holdstill.results import Spacing
from holdstill.training.augmentation import log_uniform
from holdstill.training.examples.anatomy import (
    draw_block,
    draw_lesion_contrast,
    draw_phantom,
    resample_block,
    vary_anatomy,
)
from holdstill.training.examples.motion import simulate_random_acquisition
from holdstill.training.examples.pairs import TrainingPair
from holdstill.training.examples.processing import apply_random_processing
from holdstill.training.scans import TrainingScan

Shape = tuple[int, int, int]
"""(slice, readout, phase)."""

LESION_WEIGHT = 8.0
"""Extra loss weight in and around an inserted lesion."""
PHANTOM_PROBABILITY = 0.05


@dataclass(frozen=True)
class Slab:
    images: Tensor
    """Shape (4, slice, readout, phase), in half precision: the input, the target with the input's
    noise, the target without that noise, and the loss weight."""
    slice_errors: Tensor
    """The percentage error that motion caused in each slice."""
    is_on_axis: bool = True
    is_recoverable: bool = False
    has_noisy_target: bool = True
    """False for a real pair, whose rescan has noise of its own."""

    def remove_motion(self) -> Slab:
        """Return the same simulated acquisition without motion."""
        _, noisy, clean, weight = self.images
        images = torch.stack([noisy, noisy, clean, weight])
        return Slab(images, torch.zeros_like(self.slice_errors))


@dataclass(frozen=True)
class SimulatedAcquisition:
    images: Tensor
    """Shape (3, slice, readout, phase): with motion, without it, and without motion or noise."""
    weight: Tensor
    spacing: Spacing
    is_on_axis: bool
    is_recoverable: bool


def simulate_acquisition(
    rng: Generator, scan: TrainingScan, shape: Shape, device: torch.device, *, is_on_axis: bool
) -> SimulatedAcquisition:
    """Acquire a random slab of `scan` with motion, along its last axis if `is_on_axis`."""
    slice_count, readout_size, line_count = shape
    # Tissue moves across the borders of the block, so a margin is simulated and discarded.
    block_shape = [3 * slice_count // 2, 5 * readout_size // 4, line_count]
    motion_axis = 2 if is_on_axis else 1 if scan.is_thick or rng.random() < 0.75 else 0
    if not is_on_axis:
        block_shape[motion_axis] = (5 * slice_count, 2 * readout_size)[motion_axis]
    volume, spacing = draw_block(rng, scan, block_shape, device)
    volume = vary_anatomy(rng, volume, spacing, is_stripped=scan.is_stripped)
    if rng.random() < PHANTOM_PROBABILITY:
        volume = draw_phantom(rng, volume)
    lesions = draw_lesion_contrast(rng, volume, spacing) * (rng.random() < 0.5)
    order = [0, 1, 2]
    order[motion_axis], order[2] = 2, motion_axis
    z, r, p = (spacing[axis] for axis in order)
    source = (volume * (1 + lesions)).permute(order).contiguous()
    images, is_recoverable = simulate_random_acquisition(
        rng, source, (z, r, p), is_torso=scan.is_torso
    )
    images = torch.cat([images.transpose(1 + motion_axis, 3), lesions[None]])
    for axis, size in enumerate(shape[:2], 1):
        images = images.narrow(axis, (images.shape[axis] - size) // 2, size)
    weight = _compute_lesion_weight(images[3])
    return SimulatedAcquisition(
        images[:3], weight, spacing, is_on_axis, is_recoverable and is_on_axis
    )


def process_acquisition(
    rng: Generator, acquisition: SimulatedAcquisition, processing_scale: float
) -> Slab:
    """Return `acquisition` as a scanner and a pipeline might store it."""
    images = apply_random_processing(rng, acquisition.images, processing_scale)
    slab = _build_slab(rng, images, acquisition.weight, acquisition.spacing)
    return replace(
        slab, is_on_axis=acquisition.is_on_axis, is_recoverable=acquisition.is_recoverable
    )


def draw_real_slab(
    rng: Generator,
    pair: TrainingPair,
    shape: Shape,
    device: torch.device,
    *,
    is_still: bool,
    is_on_axis: bool,
    processing_scale: float,
    requires_rescan: bool,
) -> Slab:
    """Return a slab of the moved scan of `pair`, or if `is_still` of its motion-free scan.

    With `requires_rescan`, the slab lies where the rescan has data. Otherwise it may lie anywhere,
    as a motion-free slab does, so that the anatomy does not reveal the label.
    """
    images, spacing = (
        (pair.still.voxels[None], pair.still.spacing) if is_still else (pair.images, pair.spacing)
    )
    order = list(choose_slab_frame(pair.phase_axis, images.shape[1:], spacing).order)
    is_isotropic_volume = not pair.still.is_thick and images.shape[1 + order[0]] > 4 * shape[0]
    if is_isotropic_volume and rng.random() < 0.5:
        order[:2] = order[1::-1]
    if not is_on_axis:
        order[1:] = order[:0:-1]
    images = images.permute(0, *(1 + axis for axis in order))
    zoom = max(images.shape[3] * 0.8 / shape[2], 1) if rng.random() < 0.7 else 1.0
    zoom *= log_uniform(rng, 0.8, 1.3) if rng.random() < 0.3 else 1
    occupancy = images[0, ::2, ::2, ::2] > FOREGROUND_LEVEL
    if requires_rescan:
        occupancy &= images[-1, ::2, ::2, ::2] > 0
    centres = [
        2 * _draw_centre(rng, occupancy, axis, shape[axis] * (zoom if axis else 1) / 2)
        for axis in range(3)
    ]
    first_slice = max(0, min(round(centres[0]) - shape[0] // 2, images.shape[1] - shape[0]))
    images, centres[0] = images[:, first_slice : first_slice + shape[0]], shape[0] // 2
    images = resample_block(images.to(device).float(), shape, (1, zoom, zoom), centres).clamp(min=0)
    if is_still:
        moved, rescan, is_valid = images[0], images[0], images[0] > 0
    else:
        moved, rescan, is_valid = images[0], images[1], images[2] > 0.9
    versions = torch.stack([moved, rescan, rescan]) ** log_uniform(rng, 0.75, 1.6)
    versions = apply_random_processing(rng, versions, processing_scale)
    z, r, p = (spacing[axis] for axis in order)
    slab = _build_slab(rng, versions, is_valid.float(), (z, r * zoom, p * zoom))
    errors = torch.full_like(slab.slice_errors, 0 if is_still else pair.error_percent)
    return replace(slab, slice_errors=errors, is_on_axis=is_on_axis, has_noisy_target=is_still)


def _draw_centre(rng: Generator, occupancy: Tensor, axis: int, extent: float) -> float:
    """Return a position along `axis` at which a window of `extent` voxels covers tissue."""
    profile = occupancy.sum([other for other in range(3) if other != axis]).cpu()
    (indices,) = (profile >= 0.15 * profile.max()).nonzero(as_tuple=True)
    first, last = int(indices[0]), int(indices[-1]) + 1
    slack = max((last - first - extent) / 2, 0 if axis == 0 else 3)
    return (first + last) / 2 + rng.uniform(-slack, slack)


def _compute_lesion_weight(contrast: Tensor) -> Tensor:
    return 1 + LESION_WEIGHT * (gaussian_blur((contrast != 0).float(), [0.7] * 3) * 2).clamp(max=1)


def _build_slab(rng: Generator, images: Tensor, weight: Tensor, spacing: Spacing) -> Slab:
    """Normalise (3, slice, readout, phase) `images`, insert lesions, and measure the error."""
    # A slab at the edge of the object is darker than the volume that it is normalised with.
    level = max(tissue_level(images[0]), 0.2)
    images = (images * (log_uniform(rng, 0.75, 1.2) / level)).clamp(max=6)
    is_measured = (images[2] > FOREGROUND_LEVEL) & (weight > 0)
    error, signal = (
        (image * is_measured).square().sum((1, 2)) for image in (images[0] - images[1], images[1])
    )
    # Slices with little tissue take the error of the slab.
    error, signal = error + 0.02 * error.mean(), signal + 0.02 * signal.mean() + 1e-6
    if rng.random() < 0.6:
        lesions = draw_lesion_contrast(rng, images[0], spacing) * (images[0] > 0)
        local_mean = gaussian_blur(images[2], [2.0 * min(spacing) / size for size in spacing])
        images = (images + lesions * local_mean).clamp(min=0)
        weight = weight * _compute_lesion_weight(lesions)
    weight = weight.clamp(max=1 + LESION_WEIGHT) * (8 * images[2]).clamp(0.2, 1) * (images[0] > 0)
    return Slab(torch.cat([images, weight[None]]).half(), 100 * (error / signal).sqrt())
