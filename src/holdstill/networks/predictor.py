"""The predictor: rewrites some phase-encoding lines of a volume from the others."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor, nn

from holdstill.networks.layers import (
    SPECTRAL_CHANNELS,
    Block,
    Convolution,
    brightness_and_detail,
    fold,
    line_basis,
    unfold,
)
from holdstill.physics.lines import weigh

ENCODER_DEPTH = 2
"""The number of stages before the half-resolution level."""
OUTPUT_SCALE = 0.05


class PredictorEncoding(NamedTuple):
    fine: Tensor
    coarse: Tensor
    projection: Tensor


class Task(IntEnum):
    """What the weighted lines of the input hold."""

    DENOISE = -1
    """The anatomy and added noise."""
    CLEAN = 0
    """Motion, as much as the weight says."""
    FILL = 1
    """Nothing: they have been set to zero."""


class LineGate(nn.Module):
    """Adds the part of some features that lies in the weighted lines, as data consistency does."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = nn.Linear(width, 2 * SPECTRAL_CHANNELS, bias=False)
        self.leave = nn.Linear(2 * SPECTRAL_CHANNELS, width, bias=False)

    def forward(self, features: Tensor, projection: Tensor) -> Tensor:
        """`projection` is (batch, z / 2, phase, phase): `weigh` as a matrix for each slice."""
        batch, z, r, cells, _ = features.shape
        columns = self.enter(features).view(batch, z, r, 2 * cells, -1).transpose(2, 3).flatten(3)
        kept = (projection @ columns).view(batch, z, 2 * cells, r, -1).transpose(2, 3)
        change: Tensor = self.leave(kept.reshape(batch, z, r, cells, -1))
        return change.add_(features)


class Predictor(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.stem = Convolution(5 * 8, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(6))
        self.gates = nn.ModuleList(LineGate(width) for _ in range(5))
        self.down = nn.Linear(8 * width, 2 * width, bias=False)
        self.coarse = nn.Sequential(Block(2 * width), Block(2 * width))
        self.up = nn.Linear(2 * width, 8 * width, bias=False)
        self.head = Convolution(width, 8, bias=False)

    def forward(self, volume: Tensor, weights: Tensor, task: Tensor) -> Tensor:
        """`weights` is (batch, slices, phase / 2), from 0 to 1; `task` holds a `Task` per volume.

        Lines of weight zero come back as they were.
        """
        encoding = self.encode_volume(volume, weights, task)
        features = self.merge_levels(encoding)
        for depth in range(ENCODER_DEPTH, len(self.gates)):
            features = self.apply_stage(depth, features, encoding.projection)
        return volume + self.compute_change(self.blocks[-1](features), weights)

    def encode_volume(self, volume: Tensor, weights: Tensor, task: Tensor) -> PredictorEncoding:
        features = self.stem(_inputs(volume, weights, task))
        basis = line_basis(volume.shape[-1], volume.device)
        projection = (basis.T * weights[:, ::2, None].repeat_interleave(2, -1)) @ basis
        for depth in range(ENCODER_DEPTH):
            features = self.apply_stage(depth, features, projection)
        return PredictorEncoding(features, self.coarse(self.down(fold(features))), projection)

    def apply_stage(self, depth: int, features: Tensor, projection: Tensor) -> Tensor:
        gated: Tensor = self.gates[depth](self.blocks[depth](features), projection)
        return gated

    def merge_levels(self, encoding: PredictorEncoding) -> Tensor:
        return unfold(self.up(encoding.coarse)).add_(encoding.fine)

    def compute_change(self, features: Tensor, weights: Tensor) -> Tensor:
        return weigh(unfold(self.head(features))[..., 0], OUTPUT_SCALE * weights)


def _inputs(volume: Tensor, weights: Tensor, task: Tensor) -> Tensor:
    suspect = weigh(volume, weights)
    channels = [
        *brightness_and_detail(volume - suspect),
        12 * suspect,
        24 * weigh(suspect, 1 - weights),
        task.to(volume.dtype).view(-1, 1, 1, 1).expand_as(volume),
    ]
    if torch.is_autocast_enabled(volume.device.type):  # halves what has to be rearranged
        channels = [one.to(torch.get_autocast_dtype(volume.device.type)) for one in channels]
    return fold(torch.stack(channels, -1))
