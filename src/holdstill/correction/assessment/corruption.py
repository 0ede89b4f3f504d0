"""The detector's corruption score of each line, on which the pose estimators' rules are based."""

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.grid import for_networks
from holdstill.correction.preprocessing.slabs import select_window
from holdstill.networks.detector import SLAB, Detector
from holdstill.networks.devices import mixed_precision
from holdstill.physics.lines import line_power

SLAB_DEPTHS = (1 / 3, 2 / 3)


def compute_corruption_scores(volume: Tensor, detector: Detector) -> Tensor:
    """Return (phase / 2,) scores from 0 to 1 for a normalised (slice, readout, phase) `volume`."""
    slabs = [volume]
    if len(volume) > 2 * SLAB:
        slabs = [volume[select_window(len(volume), SLAB, depth)] for depth in SLAB_DEPTHS]
    with mixed_precision(volume.device):
        logits = torch.cat([detector(for_networks(slab))[0, : len(slab)] for slab in slabs])
    powers = line_power(torch.cat(slabs)) + 1e-12
    scores = F.pad(logits.sigmoid(), [0, powers.shape[1] - logits.shape[1]], "replicate")
    return (scores * powers).sum(0) / powers.sum(0)
