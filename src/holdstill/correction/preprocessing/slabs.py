"""Slabs in the sizes that the restorer takes."""

import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.grid import for_networks
from holdstill.networks.line_attention import round_up_readout_size


def pad_slab(slab: Tensor) -> Tensor:
    """Return (slice, readout, phase) `slab` as a batch of one. `from_networks` is the inverse."""
    batch = for_networks(slab)
    readout_size = batch.shape[2]
    return F.pad(batch, [0, 0, 0, round_up_readout_size(readout_size) - readout_size], "replicate")


def select_window(size: int, window_size: int, position: float) -> slice:
    """Return up to `window_size` indices below `size`, centred on the fraction `position`."""
    start = max(0, min(round(position * size) - window_size // 2, size - window_size))
    return slice(start, start + window_size)
