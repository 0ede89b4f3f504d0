"""MoCoNet (Pawar, Chen, Shah and Egan): a 2D U-Net from moved slices to still ones."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from holdstill.networks.slicewise import (
    RESIDUAL_GAIN,
    Enlarge,
    Normalisation,
    SliceModel,
    convolution,
)
from holdstill.physics.frame import tissue_level

LEVELS = 5
DROPOUT = 0.2
MEAN, DEVIATION = 0.5, 1 / 6
BACKGROUND_LEVEL = 0.06
"""Of bright tissue. The paper gives neither this nor the two radii, which are in voxels."""
DILATION, EROSION = 8, 4


def find_body(volume: Tensor) -> Tensor:
    """1 in the body and 0 in the background, by threshold, dilation and erosion of each slice."""

    def dilate(mask: Tensor, radius: int) -> Tensor:
        mask = F.max_pool2d(mask, (2 * radius + 1, 1), 1, (radius, 0))
        return F.max_pool2d(mask, (1, 2 * radius + 1), 1, (0, radius))

    # The local mean keeps single noisy voxels in the air from being grown into islands.
    bright = F.avg_pool2d(volume, 3, 1, 1) > BACKGROUND_LEVEL * tissue_level(volume)
    return 1 - dilate(1 - dilate(bright.to(volume.dtype), DILATION), EROSION)


def _level(inputs: int, width: int, dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, width, width):
        layers += [convolution(channels, width, 3), nn.ReLU(inplace=True)]
        if dropout:
            layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers)


class MoCoNet(SliceModel):
    """Three convolutions a level, with dropout after each of the decoder's.

    With `residual`, which is not in the paper, the output is added to the input: the network
    then need not learn to carry the anatomy through its dropout.
    """

    method = "moconet"

    def __init__(self, width: int = 64, residual: bool = False) -> None:
        super().__init__(width=width, residual=residual)
        self.residual = residual
        widths = [width << level for level in range(LEVELS)]
        self.encoder = nn.ModuleList(
            _level(inputs, outputs, 0)
            for inputs, outputs in zip([1, *widths], widths, strict=False)
        )
        self.decoder = nn.ModuleList(
            _level(3 * outputs, outputs, DROPOUT) for outputs in reversed(widths[:-1])
        )
        self.enlarge = Enlarge()
        self.head = convolution(width, 1, 1, gain=0 if residual else 0.1)

    def normalisation(self, volume: Tensor) -> Normalisation:
        """The body gets a mean of 0.5 and a deviation of 1/6; the background is zero."""
        body = find_body(volume)
        count = body.sum().clamp(min=1)
        mean = (volume * body).sum() / count
        deviation = (((volume - mean) * body).square().sum() / count).sqrt()
        unit = torch.where(deviation > 0, deviation / DEVIATION, 1)
        return Normalisation(mean - MEAN * unit, unit, body)

    def feature_maps(self, images: Tensor) -> Iterator[tuple[str, Tensor]]:
        """The name and output of each level, down the encoder and up the decoder."""
        features, skips = (images - MEAN) / DEVIATION, []
        for depth, level in enumerate(self.encoder, start=1):
            features = level(features if depth == 1 else F.max_pool2d(features, 2))
            skips.append(features)
            yield f"encoder {depth}", features
        skips.pop()
        for level in self.decoder:
            features = level(torch.cat([self.enlarge(features), skips.pop()], 1))
            yield f"decoder {len(skips) + 1}", features

    def forward(self, images: Tensor) -> Tensor:
        *_, (_, features) = self.feature_maps(images)
        output: Tensor = self.head(features).float()
        return images + RESIDUAL_GAIN * output if self.residual else MEAN + DEVIATION * output
