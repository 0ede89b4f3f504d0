"""Channel attention within each phase-encoding line.

All samples of a line share one pose, so the line's artefact is locally a linear combination of
image features, such as the spatial derivatives. The coefficients follow from the covariance of
those features in that line, which no convolution of limited extent can measure.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from holdstill.networks.layers import SIZE_STEP, SPECTRAL_CHANNELS

LINE_STATE_WIDTH = 64
MAX_WINDOW_VOXELS = 36
"""Covariances are pooled over windows of the readout axis, within which a rotation is
approximately a translation."""
RAMP_CHANNEL_COUNT = 4
"""Channels that are multiplied by the position along the phase axis, to represent rotations."""
DESCRIPTOR_SIZE = SPECTRAL_CHANNELS * (SPECTRAL_CHANNELS + 2) + 1


def count_windows(readout_size: int) -> int:
    return math.ceil(readout_size / MAX_WINDOW_VOXELS)


def round_up_readout_size(readout_size: int) -> int:
    """Return the smallest size of at least `readout_size` that divides into equal windows."""
    return readout_size + -readout_size % (SIZE_STEP * count_windows(readout_size))


class LineAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode = nn.Linear(width, 2 * SPECTRAL_CHANNELS, bias=False)
        self.embed_window = nn.Linear(DESCRIPTOR_SIZE, LINE_STATE_WIDTH)
        self.embed_slab = nn.Linear(DESCRIPTOR_SIZE, LINE_STATE_WIDTH, bias=False)
        self.line_convolutions = nn.ModuleList(
            nn.Conv1d(LINE_STATE_WIDTH, LINE_STATE_WIDTH, 3, padding=dilation, dilation=dilation)
            for dilation in (1, 4)
        )
        self.context = nn.Linear(LINE_STATE_WIDTH, LINE_STATE_WIDTH, bias=False)
        self.mixing = nn.Linear(LINE_STATE_WIDTH, SPECTRAL_CHANNELS**2)
        self.decode = nn.Linear(2 * SPECTRAL_CHANNELS, width, bias=False)

    def forward(self, features: Tensor, basis: Tensor, line_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the updated `features` and `line_state`.

        Args:
            features: Shape (batch, slice / 2, readout / 2, phase / 2, width).
            basis: `line_basis` for the phase axis.
            line_state: Broadcasts to (batch, window, phase / 2, LINE_STATE_WIDTH).
        """
        batch_size, slice_count, readout_size, line_count, _ = features.shape
        window_count = count_windows(2 * readout_size)
        columns = self.encode(features).view(
            batch_size, slice_count, window_count, -1, 2 * line_count, SPECTRAL_CHANNELS
        )
        columns = (columns * _build_ramps(2 * line_count, columns)).permute(0, 2, 4, 1, 3, 5)
        spectrum = (basis @ columns.flatten(3)).view(
            batch_size, window_count, line_count, -1, SPECTRAL_CHANNELS
        )
        covariance = (spectrum.mT @ spectrum).float() / spectrum.shape[3]
        line_state = self._update_line_state(covariance, line_state)
        normalised_state = F.layer_norm(line_state, [LINE_STATE_WIDTH])
        mixing = self.mixing(F.gelu(normalised_state)).view(covariance.shape) / 4
        mixed = basis.T @ (spectrum @ mixing).view(batch_size, window_count, 2 * line_count, -1)
        mixed = mixed.view(columns.shape).permute(0, 3, 1, 4, 2, 5)
        update: Tensor = self.decode(mixed.reshape(*features.shape[:4], -1))
        return update.add_(features), line_state

    def _update_line_state(self, covariance: Tensor, line_state: Tensor) -> Tensor:
        line_state = line_state + self.embed_window(_describe_covariance(covariance))
        slab_covariance = covariance.mean(1, keepdim=True)
        line_state = line_state + self.embed_slab(_describe_covariance(slab_covariance))
        for convolution in self.line_convolutions:
            update = convolution(F.gelu(line_state).flatten(0, 1).mT).mT
            line_state = line_state + update.reshape(line_state.shape)
        context: Tensor = self.context(F.gelu(line_state).mean((1, 2), keepdim=True))
        updated: Tensor = line_state + context
        return updated


def _build_ramps(phase_size: int, like: Tensor) -> Tensor:
    """Return (phase, channel) factors: a linear ramp for the first channels, 1 for the rest."""
    position = torch.linspace(-2, 2, phase_size, device=like.device)[:, None]
    has_ramp = torch.arange(SPECTRAL_CHANNELS, device=like.device) < RAMP_CHANNEL_COUNT
    return torch.where(has_ramp, position, 1).to(like.dtype)


def _describe_covariance(covariance: Tensor) -> Tensor:
    """Return each line's correlations, log powers, their differences, and its frequency."""
    power = covariance.diagonal(dim1=-2, dim2=-1) + 1e-4
    scale, log_power = power.rsqrt(), power.log()
    line_count = covariance.shape[2]
    frequency = (torch.arange(line_count, device=covariance.device) / line_count).sqrt()
    descriptors = [
        (covariance * scale[..., None] * scale[..., None, :]).flatten(-2),
        (log_power - log_power.mean(2, keepdim=True)) / 2,
        4 * (log_power - log_power.roll(1, 2)).clamp(-1, 1),
        (4 * frequency - 2)[:, None].expand(*covariance.shape[:3], 1),
    ]
    return torch.cat(descriptors, -1)
