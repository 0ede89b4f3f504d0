"""A 2D convolutional network that recognises ringing and ghosts in the image itself."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from holdstill.networks.assessment_features import CELL_SIZE, FOREGROUND_LEVEL, smooth_axis
from holdstill.networks.layers import Convolution, fold

DETAIL_GAIN = 50.0
"""Detail is compressed beyond the inverse of this, so that faint ringing counts beside edges."""
BACKGROUND_WEIGHT = 0.15
"""Of a background cell in the pooling, relative to a tissue cell."""


class RingingOutput(NamedTuple):
    motion_logits: Tensor
    """Shape (batch, slice), as in `AssessmentOutput`."""
    log_errors: Tensor
    local_log_errors: Tensor
    """Shape (batch, slice, readout / CELL_SIZE, phase / CELL_SIZE). It only guides training."""


class _PlanarBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Convolution(width, width)
        self.second = Convolution(width, width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        update: Tensor = self.second(F.leaky_relu(self.first(features), 0.1, inplace=True))
        return update.add_(features)


class RingingNetwork(nn.Module):
    """Reads two adjacent slices at a time. Its outputs are means over cells, so any size works."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        widths = max(1, width // 2), max(1, 2 * width // 3), width
        self.stem = Convolution(3 * 8, widths[0])
        self.reductions = nn.ModuleList(nn.Linear(4 * a, b) for a, b in pairwise(widths))
        self.stages = nn.ModuleList(
            nn.Sequential(*(_PlanarBlock(stage_width) for _ in range(depth)))
            for stage_width, depth in zip(widths, (1, 2, 2), strict=True)
        )
        self.context = nn.Linear(width, width)
        self.hidden = nn.Linear(width, 2 * width)
        self.head = nn.Linear(2 * width, 3 * 2)

    def forward(self, slabs: Tensor) -> RingingOutput:
        """`slabs` is (batch, slice, readout, phase), with an even number of slices."""
        padding = [0, -slabs.shape[3] % CELL_SIZE, 0, -slabs.shape[2] % CELL_SIZE]
        slabs = F.pad(slabs, padding, "replicate")
        details = ((slabs - smooth_axis(slabs, 1, axis)) * DETAIL_GAIN for axis in (-1, -2))
        inputs = [3 * slabs.clamp(min=0).sqrt() - 1.5, *(detail.asinh() for detail in details)]
        features = self.stages[0](self.stem(fold(torch.stack(inputs, -1))))
        for reduction, stage in zip(self.reductions, self.stages[1:], strict=True):
            cells = features.unflatten(2, (-1, 2)).unflatten(4, (-1, 2)).transpose(3, 4)
            features = stage(reduction(cells.flatten(4)))
        features = F.layer_norm(features, features.shape[-1:])
        # Ghosts extend along the whole phase axis.
        features = features + self.context(F.gelu(features).mean(3, keepdim=True))
        outputs = self.head(F.gelu(self.hidden(features))).float().unflatten(-1, (2, 3))
        motion, log_errors, local = outputs.movedim(4, 2).flatten(1, 2).unbind(-1)
        occupancy = (slabs > FOREGROUND_LEVEL).float().lerp((slabs != 0).float(), BACKGROUND_WEIGHT)
        weights = F.avg_pool2d(occupancy, CELL_SIZE) + 1e-4
        weights = weights / weights.sum((2, 3), keepdim=True)
        return RingingOutput(
            3 * (motion * weights).sum((2, 3)), (log_errors * weights).sum((2, 3)) + 2, local
        )
