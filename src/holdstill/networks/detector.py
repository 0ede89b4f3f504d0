"""The detector: reads how much motion has damaged each phase-encoding line."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from holdstill.networks.layers import (
    SPECTRAL_CHANNELS,
    Block,
    Convolution,
    brightness_and_detail,
    fold,
    line_basis,
)
from holdstill.physics.chunks import chunks
from holdstill.physics.lines import line_power

SLAB = 32
"""The detector reads this many slices at once."""
HALF_DAMAGE = 0.25
"""A line whose error is this share of its signal has a damage of one half."""
PLAIN_CHANNELS = 4
DESCRIPTOR_SIZE = (SPECTRAL_CHANNELS + 1) ** 2
STATE_WIDTH = 96


def true_damage(corrupted: Tensor, clean: Tensor) -> Tensor:
    """What the detector learns to read: (batch, slices, phase / 2), from 0 to 1."""

    def pooled(volume: Tensor) -> Tensor:
        power = torch.unflatten(line_power(volume), 1, (-1, 4)).mean(2)
        return power + 0.2 * power.mean(1, keepdim=True)  # empty slices follow their slab

    share = (pooled(corrupted - clean) / (pooled(clean) + 1e-3)).sqrt()
    return (share / (share + HALF_DAMAGE)).repeat_interleave(4, 1)


class Detector(nn.Module):
    """Motion breaks the agreement, line by line, between an image and features of that image.

    So the network learns features, takes them to k-space, and reads their covariance in each line.
    """

    def __init__(self, width: int = 32, hidden: int = STATE_WIDTH) -> None:
        super().__init__()
        self.stem = Convolution(2 * 8, width)
        self.block = Block(width, leak=0)
        self.enter = nn.Linear(width, 2 * (SPECTRAL_CHANNELS - PLAIN_CHANNELS), bias=False)
        self.per_slice = nn.Linear(DESCRIPTOR_SIZE, hidden)
        self.per_slab = nn.Linear(DESCRIPTOR_SIZE, hidden, bias=False)
        self.along = nn.ModuleList(
            nn.Conv2d(hidden, hidden, (1, 3), padding=(0, reach), dilation=(1, reach))
            for reach in (1, 2, 4, 8, 16, 1)
        )
        self.context = nn.Linear(hidden, hidden, bias=False)
        self.head = nn.Linear(hidden, 1)

    def forward(self, volume: Tensor) -> Tensor:
        """The logits of `true_damage`."""
        return self.compute_logits(self.compute_line_state(self.compute_covariance(volume)))

    def compute_line_state(self, covariance: Tensor) -> Tensor:
        """Return features of shape (batch, slice / 2, phase / 2, hidden)."""
        state: Tensor = self.per_slice(describe_covariance(covariance))
        state = state + self.per_slab(describe_covariance(covariance.mean(1, keepdim=True)))
        for depth, layer in enumerate(self.along):
            state = state + layer(F.gelu(state).movedim(-1, 1)).movedim(1, -1)
            if depth == 3:
                state = state + self.context(F.gelu(state).mean((1, 2), keepdim=True))
        features: Tensor = state
        return features

    def compute_logits(self, state: Tensor) -> Tensor:
        logits: Tensor = self.head(F.gelu(state))[..., 0].float().repeat_interleave(2, 1)
        return logits

    def compute_covariance(self, volume: Tensor) -> Tensor:
        """(batch, slices / 2, lines, 16, 16), between features, in parts that stay in the cache."""
        pairs = volume.reshape(-1, 2, *volume.shape[2:])
        parts = chunks(pairs.shape, volume.device)
        entered = torch.cat([self._entered(pairs[part]) for part in parts])
        cells = self.block(entered.view(len(volume), -1, *entered.shape[2:])).flatten(0, 1)
        basis, covariances = line_basis(volume.shape[-1], volume.device), []
        for part in parts:
            plain = _plain_features(pairs[part])
            learned = self.enter(cells[part]).reshape(*plain.shape[:3], -1)
            features = torch.cat([learned, plain.to(learned.dtype)], -1)
            covariances.append(_line_covariance(features, basis))
        return torch.unflatten(torch.cat(covariances), 0, (len(volume), -1))

    def _entered(self, pairs: Tensor) -> Tensor:
        cells: Tensor = self.stem(fold(torch.stack(brightness_and_detail(pairs), -1)))
        return cells


def _line_covariance(features: Tensor, basis: Tensor) -> Tensor:
    """From (pairs, readout, phase, features). Below the diagonal is the imaginary part."""
    count, readout, phase, _ = features.shape
    spectrum = (basis @ features.transpose(1, 2).flatten(2)).view(
        count, phase // 2, 2 * readout, -1
    )
    cosine, sine = spectrum.chunk(2, 2)
    real, mixed = (spectrum.mT @ spectrum).float(), (cosine.mT @ sine).float()
    return (real.triu() + (mixed - mixed.mT).tril()) / readout


def _plain_features(pairs: Tensor) -> Tensor:
    """Differences within each 2 x 2 cell across the phase axis; the last in the body only."""
    corner, beside = pairs[:, 0, ::2], pairs[:, 0, 1::2]
    above, opposite = pairs[:, 1, ::2], pairs[:, 1, 1::2]
    body = (4 * F.avg_pool2d(corner, (1, 5), 1, (0, 2))).tanh()
    slope = beside - corner
    return 16 * torch.stack([slope, above - corner, opposite - above - slope, slope * body], -1)


def describe_covariance(covariance: Tensor) -> Tensor:
    """For each line: coherence between features, their power, its step, and the frequency."""
    power = covariance.diagonal(dim1=-2, dim2=-1) + 1e-6
    scale, level = power.rsqrt(), power.log()
    coherence = (covariance.triu(1) + covariance.tril(-1)) * scale[..., None] * scale[..., None, :]
    lines = covariance.shape[2]
    frequency = (torch.arange(lines, device=covariance.device) / lines).sqrt()
    parts = [
        2 * coherence.flatten(-2),
        (level - level.mean(2, keepdim=True)) / 2,
        4 * (level - level.roll(1, 2)).clamp(-1, 1),
        (4 * frequency - 2)[:, None].expand(*covariance.shape[:3], 1),
    ]
    return torch.cat(parts, -1)
