"""What the two papers' networks share: they map 2D slices to 2D slices."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from holdstill.networks.model import Model

SIZE_STEP = 16
"""The sides of a slice must be multiples of this."""
RESIDUAL_GAIN = 0.1
"""Artefacts are faint, so a residual network's output is scaled down to their size."""
PIXELS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Normalisation:
    """Takes one volume's intensities to those that a network works in, and back."""

    zero: Tensor | float
    unit: Tensor | float
    body: Tensor | float = 1.0
    """1 where the volume is kept, and 0 where it is background."""

    def apply(self, volume: Tensor) -> Tensor:
        return (volume - self.zero) / self.unit * self.body

    def undo(self, volume: Tensor) -> Tensor:
        return (volume * self.unit + self.zero) * self.body


class SliceModel(Model):
    """`forward` takes the artefacts out of normalised (batch, 1, readout, phase) slices."""

    def normalisation(self, volume: Tensor) -> Normalisation:
        raise NotImplementedError

    def restore(self, volume: Tensor) -> Tensor:
        """Correct a (slices, readout, phase) volume of any size and intensity scale."""
        normalisation = self.normalisation(volume)
        _, readout, phase = volume.shape
        images = pad_slices(normalisation.apply(volume))
        batches = torch.split(images, max(1, PIXELS_AT_ONCE // (readout * phase)))
        restored = torch.cat([self(batch) for batch in batches])
        return normalisation.undo(restored[:, 0, :readout, :phase]).clamp(min=0)


def pad_slices(volume: Tensor) -> Tensor:
    """(slices, readout, phase) to a batch for `forward`, padded at the far ends."""
    _, readout, phase = volume.shape
    return F.pad(volume[:, None], [0, -phase % SIZE_STEP, 0, -readout % SIZE_STEP], "replicate")


class Enlarge(nn.Module):
    """Doubles both sides. Autocast would do that in single precision, at twice the traffic."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            enlarged: Tensor = F.interpolate(features, scale_factor=2)
        return enlarged


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    """Keeps the size, or halves it at stride 2. He's initialisation, times `gain`.

    Half the filters that see the image itself start blind to its brightness and more sensitive to
    its detail. Otherwise anatomy drowns the ringing, and the first thousands of steps go to waste.
    """
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2)
    with torch.no_grad():
        nn.init.kaiming_normal_(layer.weight).mul_(gain)
        if inputs == 1:
            detail = layer.weight[: outputs // 2]
            detail.sub_(detail.mean((2, 3), keepdim=True)).mul_(3)
        assert layer.bias is not None
        layer.bias.zero_()
    return layer
