"""The predictor on volumes of any size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.grid import for_networks, from_networks
from holdstill.networks.devices import mixed_precision
from holdstill.networks.predictor import Predictor, Task
from holdstill.physics.lines import weigh

TILE_VOXELS = 3_500_000
"""The predictor needs about 200 bytes for each voxel that it reads at once."""
TILE_OVERLAP = 8


def predict(volume: Tensor, weights: Tensor, task: Task, predictor: Predictor) -> Tensor:
    """Rewrite the weighted lines. `weights` is (lines,) or (slices, lines)."""
    batch = for_networks(volume)
    _, slices, _, phase = batch.shape
    weights = weights.float().expand(len(volume), -1)[None]
    missing = [0, phase // 2 - weights.shape[2], 0, slices - len(volume)]
    weights = F.pad(weights, missing, "replicate")
    code = torch.tensor([int(task)], device=volume.device)
    tiles = -(-batch.numel() // TILE_VOXELS)
    step = -(-slices // (4 * tiles)) * 4
    change = torch.empty_like(batch)
    for start in range(0, slices, step):
        first = max(0, start - TILE_OVERLAP)
        tile = slice(first, start + step + TILE_OVERLAP)
        with mixed_precision(volume.device):
            whole = predictor(batch[:, tile], weights[:, tile], code) - batch[:, tile]
        change[:, start : start + step] = whole[:, start - first : start - first + step]
    return volume + from_networks(change, volume.shape)


def fill(volume: Tensor, missing: Tensor, predictor: Predictor) -> Tensor:
    """The volume with the `missing` lines guessed from the others."""
    return predict(weigh(volume, 1 - missing.float()), missing, Task.FILL, predictor)
