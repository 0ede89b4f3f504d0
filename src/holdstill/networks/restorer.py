"""The restorer: removes ringing, ghosts and noise from a slab with motion.

It extends a detector and a line predictor of its own, so that training can start from theirs.
Inputs have shape (batch, slice, readout, phase), with bright tissue at 1. The slice and phase sizes
are multiples of `SIZE_STEP`, and the readout size comes from `round_up_readout_size`.
"""

from typing import NamedTuple

from torch import Tensor, nn

from holdstill.networks.detector import Detector
from holdstill.networks.layers import Block, Convolution, line_basis, unfold
from holdstill.networks.line_attention import LineAttention
from holdstill.networks.predictor import ENCODER_DEPTH, OUTPUT_SCALE, Predictor, Task


class RestorationOutput(NamedTuple):
    artefact_correction: Tensor
    """Added to the input, it removes what motion added and keeps a motion-free scan's noise."""
    noise_correction: Tensor
    """Added to that, it removes the noise too."""
    line_logits: Tensor
    """Shape (batch, slice, phase / 2): the corruption scores that weight the lines."""


class Restorer(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.width = width
        self.detector = Detector(max(1, 2 * width // 3))
        self.predictor = Predictor(width)
        decoder_depth = len(self.predictor.gates) - ENCODER_DEPTH
        self.attention = nn.ModuleList(LineAttention(width) for _ in range(decoder_depth))
        self.coarse = nn.Sequential(Block(2 * width), Block(2 * width))
        self.head = Convolution(width, 2 * 8, bias=False)
        # The extensions start as the identity, so that pretrained weights keep their function.
        for name, weight in self.named_parameters():
            is_extension = name.startswith(("attention", "coarse", "head"))
            if is_extension and name.endswith(("decode.weight", "across.weight", "head.weight")):
                nn.init.zeros_(weight)

    def forward(self, volume: Tensor) -> RestorationOutput:
        predictor, line_logits = self.predictor, self.detector(volume)
        line_weights = line_logits.sigmoid().detach()
        task = volume.new_full((len(volume),), Task.CLEAN)
        encoding = predictor.encode_volume(volume, line_weights, task)
        features = predictor.merge_levels(encoding._replace(coarse=self.coarse(encoding.coarse)))
        basis, line_state = line_basis(volume.shape[-1], volume.device), volume.new_zeros(())
        for depth, attention in enumerate(self.attention, ENCODER_DEPTH):
            features, line_state = attention(features, basis, line_state)
            features = predictor.apply_stage(depth, features, encoding.projection)
        features = predictor.blocks[-1](features)
        artefact, noise = (OUTPUT_SCALE * unfold(self.head(features)).float()).unbind(-1)
        line_correction = predictor.compute_change(features, line_weights)
        return RestorationOutput(line_correction + artefact, noise, line_logits)
