"""The branch of the assessor that reads line statistics and texture amplitudes."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from holdstill.networks.assessment_features import (
    LOG_POWER_SCALE,
    TEXTURE_CHANNEL_COUNT,
    AssessmentFeatures,
    compute_log_error,
)
from holdstill.networks.detector import DESCRIPTOR_SIZE, STATE_WIDTH

LINE_BAND_EDGES = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
"""Line features are pooled in these bands, given as fractions of the line count."""
TYPICAL_LOG_ERROR = 2.0
"""The natural logarithm of a typical percentage error, which centres that output."""
DROPOUT = 0.15


class AssessmentOutput(NamedTuple):
    """All fields but `line_logits` have shape (batch, slice)."""

    motion_logits: Tensor
    """That motion along the phase axis caused an error of at least 2%."""
    log_errors: Tensor
    """The natural logarithm of the percentage error, given that there was motion."""
    recoverable_logits: Tensor
    """That the motion is of a kind whose poses can be estimated."""
    line_logits: Tensor
    """Shape (batch, slice, phase / 2): the corruption score of each pair of lines +k and -k."""


class LineAssessor(nn.Module):
    """Pools line features over bands and texture over cells, for each slice and for the slab."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        band_count = len(LINE_BAND_EDGES) - 1
        self.embed_lines = nn.Linear(DESCRIPTOR_SIZE + STATE_WIDTH + 2, width)
        self.line_convolutions = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
            for dilation in (1, 3, 9)
        )
        self.embed_cells = nn.Sequential(
            nn.Linear(TEXTURE_CHANNEL_COUNT, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        )
        self.embed_slices = nn.Linear(2 * width + 2 * (band_count + 1), 2 * width)
        self.embed_slab = nn.Linear((band_count + 3) * width, 2 * width)
        self.hidden = nn.Linear(2 * width, 2 * width)
        self.head = nn.Linear(2 * width, 3)
        self.line_head = nn.Linear(width, 2)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, features: AssessmentFeatures) -> AssessmentOutput:
        channel_mask = self.dropout(torch.ones_like(features.lines[:, :1]))
        lines = self.embed_lines(features.lines * channel_mask).mT
        for convolution in self.line_convolutions:
            lines = lines + convolution(F.gelu(lines))
        gain, offset = self.line_head(F.gelu(lines.mT)).float()[:, None].unbind(-1)
        line_logits = features.line_scores * (1 + gain / 4) + 2 * offset
        line_fractions = (
            LOG_POWER_SCALE * (features.lines[:, None, :, -1] - LOG_POWER_SCALE)
        ).exp()
        implied_errors = compute_log_error(line_logits, line_fractions)
        tissue, zeros = features.texture[..., 0], features.texture[..., 1]
        cell_weights = torch.stack([tissue, (1 - tissue) * (1 - zeros)], 2)
        cell_sums = cell_weights @ self.embed_cells(features.texture)
        texture = cell_sums / (cell_weights.sum(3, keepdim=True) + 1)
        slice_features = [
            texture.flatten(2),
            _pool_bands(features.line_scores),
            _pool_bands(line_logits.sigmoid()) * 4 - 1,
            torch.stack([features.implied_errors, implied_errors], -1) - 1,
        ]
        slices = self.embed_slices(torch.cat(slice_features, -1))
        slice_weights = (tissue.sum(2) + 1e-3).log().softmax(1)[:, None]
        slab_features = [
            (slice_weights @ F.gelu(slices))[:, 0],
            _pool_bands(F.gelu(lines)).flatten(1),
            lines.amax(2) / 2,
        ]
        slab = self.embed_slab(self.dropout(torch.cat(slab_features, -1)))
        hidden = F.gelu(slices + slab[:, None])
        motion, log_errors, recoverable = (
            self.head(hidden + F.gelu(self.hidden(hidden))).float().unbind(-1)
        )
        return AssessmentOutput(motion, log_errors + TYPICAL_LOG_ERROR, recoverable, line_logits)


def _pool_bands(values: Tensor) -> Tensor:
    """Return the mean of each band of the last axis."""
    edges = [math.ceil(edge * values.shape[-1]) for edge in LINE_BAND_EDGES]
    return torch.stack([values[..., start:stop].mean(-1) for start, stop in pairwise(edges)], -1)
