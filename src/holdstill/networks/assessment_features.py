"""What the assessor reads of a slab: the detector's line statistics, and local texture.

Nothing here is trained with the assessor, so features are computed once for each example.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.networks.detector import HALF_DAMAGE, Detector, describe_covariance
from holdstill.physics.lines import line_power

FOREGROUND_LEVEL = 0.12
"""Intensity above which a voxel is tissue."""
CELL_SIZE = 8
"""Texture is measured in in-plane cells of this many voxels."""
TEXTURE_SCALES = (1, 2, 4)
"""Voxels between the taps of the second differences."""
LOG_POWER_SCALE = 3.0
TEXTURE_CHANNEL_COUNT = 2 * len(TEXTURE_SCALES) + 9


class AssessmentFeatures(NamedTuple):
    lines: Tensor
    """Shape (batch, phase / 2, channel), pooled over the slab. The last channel is the scaled
    log of the line's fraction of the power."""
    line_scores: Tensor
    """Shape (batch, slice, phase / 2): the detector's logits."""
    implied_errors: Tensor
    """Shape (batch, slice): the log of the percentage error that those scores imply."""
    texture: Tensor
    """Shape (batch, slice, cell, channel). Channels 0 and 1: the fractions of tissue and zeros."""


def extract_features(slabs: Tensor, detector: Detector) -> AssessmentFeatures:
    """`slabs` is (batch, slice, readout, phase), normalised, in multiples of `SIZE_STEP`."""
    covariance = detector.compute_covariance(slabs)
    state = detector.compute_line_state(covariance)
    logits = detector.compute_logits(state)
    powers = line_power(slabs) + 1e-6
    slab_fractions = powers.sum(1) / powers.sum((1, 2))[:, None]
    lines = [
        describe_covariance(covariance.mean(1, keepdim=True))[:, 0],
        F.layer_norm(state.float().mean(1), state.shape[-1:]),
        logits.mean(1)[..., None],
        slab_fractions.log()[..., None] / LOG_POWER_SCALE + LOG_POWER_SCALE,
    ]
    implied_errors = compute_log_error(logits, powers / powers.sum(2, keepdim=True))
    return AssessmentFeatures(torch.cat(lines, -1), logits, implied_errors, compute_texture(slabs))


def compute_log_error(line_logits: Tensor, power_fractions: Tensor) -> Tensor:
    """Return the log of the percentage error that the scores imply. Lines are the last axis."""
    squared_errors = (HALF_DAMAGE * line_logits.clamp(-12, 1.5).exp()).square() * power_fractions
    return (100 * squared_errors.sum(-1).sqrt() + 0.1).log()


def compute_texture(slabs: Tensor) -> Tensor:
    """Return each cell's intensities, and its band-pass amplitudes along both in-plane axes.

    Ringing and ghosts raise the amplitudes along the phase axis in flat tissue, and in the
    background of the rows that contain tissue.
    """

    def pool_cells(values: Tensor) -> Tensor:
        return F.avg_pool2d(values, CELL_SIZE, ceil_mode=True)

    def pool_amplitudes(values: Tensor) -> Tensor:
        # The mean root lets the flat parts of a cell outweigh an edge that crosses it.
        return (pool_cells(values.abs().sqrt_()) + 0.02).log() * 2 + 4

    means = pool_cells(slabs)
    channels = [
        pool_cells((slabs > FOREGROUND_LEVEL).float()),
        pool_cells((slabs == 0).float()),
        (means.abs() + 0.01).log() / 1.5 + 1,
        means.amax(-1, keepdim=True).expand_as(means) * 2 - 1,
        means.amax(-2, keepdim=True).expand_as(means) * 2 - 1,
        means.roll(means.shape[-1] // 2, -1) * 2 - 1,
    ]
    smooth = slabs
    for scale in TEXTURE_SCALES:
        along_readout, along_phase = (smooth_axis(smooth, scale, axis) for axis in (-2, -1))
        smooth_plane = smooth_axis(along_readout, scale, -1)
        phase_detail, readout_detail = along_readout - smooth_plane, along_phase - smooth_plane
        channels += [pool_amplitudes(phase_detail), pool_amplitudes(readout_detail)]
        if scale == 1:
            channels.append(pool_amplitudes(smooth - smooth_plane - phase_detail - readout_detail))
        else:
            channels.append(pool_amplitudes(phase_detail - smooth_axis(phase_detail, 1, -3)))
        smooth = smooth_plane
    return torch.stack(channels, -1).flatten(2, 3)


def smooth_axis(values: Tensor, distance: int, axis: int) -> Tensor:
    return (
        (values.roll(distance, axis) + values.roll(-distance, axis)).add_(values, alpha=2).div_(4)
    )
