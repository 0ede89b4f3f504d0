"""DR-CycleGAN (doi 10.3390/bioengineering10101192): content and artefact, encoded apart."""

from dataclasses import dataclass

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

RESIDUAL_BLOCKS = 4
SCALES = 3


def _activation() -> nn.Module:
    return nn.LeakyReLU(0.2, inplace=True)


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # There are no normalisation layers, so each branch starts small to keep the sum in bounds.
        self.branch = nn.Sequential(
            convolution(width, width, 3), _activation(), convolution(width, width, 3, gain=0.2)
        )

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.branch(features)
        return features + change


def _blocks(width: int) -> list[nn.Module]:
    return [_ResidualBlock(width) for _ in range(RESIDUAL_BLOCKS)]


def _encoder(width: int, *ending: nn.Module) -> nn.Sequential:
    return nn.Sequential(
        *(convolution(1, width, 7), _activation()),
        *(convolution(width, 2 * width, 4, stride=2), _activation()),
        *(convolution(2 * width, 4 * width, 4, stride=2), _activation()),
        *ending,
    )


def _artefact_encoder(width: int) -> nn.Sequential:
    return _encoder(width, convolution(4 * width, 4 * width, 1))


def _generator(width: int, codes: int, residual: bool) -> nn.Sequential:
    """From `codes` concatenated feature maps, each a quarter of the image's size."""
    return nn.Sequential(
        convolution(codes * 4 * width, 4 * width, 1, gain=0.7) if codes > 1 else nn.Identity(),
        *_blocks(4 * width),
        *(Enlarge(), convolution(4 * width, 2 * width, 5), _activation()),
        *(Enlarge(), convolution(2 * width, width, 5), _activation()),
        convolution(width, 1, 7, gain=0 if residual else 0.1),
    )


@dataclass(frozen=True)
class Translations:
    """The six translations of a corrupted and an unrelated clean batch."""

    corrected: Tensor
    """The corrupted images without their artefacts."""
    spoiled: Tensor
    """The clean images with those artefacts."""
    reconstructed: Tensor
    """Both batches, corrupted first, each encoded and generated in its own domain."""
    cycled: Tensor
    """Both batches, after translation to the other domain and back."""


class DRCycleGAN(SliceModel):
    """The encoders and generators. Correction uses the content encoder and the clean generator.

    `clean_artefacts` is the supplement's ablation in which clean images have an artefact encoder
    too. With `residual`, which is not in the paper, the clean generator draws what to take from
    the image and the corrupting one what to add to the result, so that neither has to redraw the
    anatomy from a code of a quarter the size.
    """

    method = "drcyclegan"

    def __init__(
        self, width: int = 64, residual: bool = False, clean_artefacts: bool = False
    ) -> None:
        super().__init__(width=width, residual=residual, clean_artefacts=clean_artefacts)
        self.residual, self.clean_artefacts = residual, clean_artefacts
        self.content_encoder = _encoder(width, *_blocks(4 * width))
        self.artefact_encoder = _artefact_encoder(width)
        self.clean_generator = _generator(width, 2 if clean_artefacts else 1, residual)
        self.corrupting_generator = _generator(width, 2, residual)
        if clean_artefacts:
            self.clean_artefact_encoder = _artefact_encoder(width)
            # Correction has no clean image to encode, so it uses the mean code of training.
            self.register_buffer("typical_clean_code", torch.zeros(1, 4 * width, 1, 1))

    def normalisation(self, volume: Tensor) -> Normalisation:
        """Air is 0 and bright tissue 1."""
        return Normalisation(0.0, tissue_level(volume))

    def forward(self, images: Tensor) -> Tensor:
        codes = [self.content_encoder(centred(images))]
        if self.clean_artefacts:
            codes.append(self.get_buffer("typical_clean_code").to(codes[0]).expand_as(codes[0]))
        return self._generate(self.clean_generator, codes, images)

    def translate(self, corrupted: Tensor, clean: Tensor) -> Translations:
        corrected, clean_again, corrupted_again, spoiled = self.exchange(corrupted, clean)
        clean_cycled, _, _, corrupted_cycled = self.exchange(spoiled, corrected, reconstruct=False)
        return Translations(
            corrected,
            spoiled,
            torch.cat([corrupted_again, clean_again]),
            torch.cat([corrupted_cycled, clean_cycled]),
        )

    def exchange(
        self, corrupted: Tensor, clean: Tensor, reconstruct: bool = True
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Both batches as clean images, then both with the artefacts of the corrupted one.

        Without `reconstruct`, the third of these is left empty.
        """
        count = len(clean)
        images = torch.cat([corrupted, clean])
        codes = [self.content_encoder(centred(images))]
        if self.clean_artefacts:
            code = self.clean_artefact_encoder(centred(clean))
            codes.append(torch.cat([code, code]))
            mean_code = code.detach().float().mean((0, 2, 3), keepdim=True)
            self.get_buffer("typical_clean_code").lerp_(mean_code, 0.02)
        as_clean = self._generate(self.clean_generator, codes, images)
        artefact = self.artefact_encoder(centred(corrupted))
        first = 0 if reconstruct else count
        codes = [codes[0][first:], torch.cat([artefact, artefact])[first:]]
        as_corrupted = self._generate(self.corrupting_generator, codes, as_clean[first:])
        return as_clean[:count], as_clean[count:], as_corrupted[:-count], as_corrupted[-count:]

    def _generate(self, generator: nn.Module, codes: list[Tensor], base: Tensor) -> Tensor:
        output: Tensor = generator(torch.cat(codes, 1)).float()
        return base + RESIDUAL_GAIN * output if self.residual else (output + 1) / 3


def centred(images: Tensor) -> Tensor:
    """Slices at about zero mean and unit variance."""
    return 3 * images - 1


class Discriminator(nn.Module):
    """Scores the patches of an image at three scales: 1 for real and 0 for translated."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        widths = [width << level for level in range(4)]
        self.scales = nn.ModuleList(
            nn.Sequential(
                *(
                    nn.Sequential(convolution(inputs, outputs, 4, stride=2), _activation())
                    for inputs, outputs in zip([1, *widths], widths, strict=False)
                ),
                convolution(widths[-1], 1, 1, gain=0.1),
            )
            for _ in range(SCALES)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """A map of scores for each scale. Both sides of the images must be at least 64."""
        images = centred(images)
        return [
            judge(F.avg_pool2d(images, 1 << scale)).float()
            for scale, judge in enumerate(self.scales)
        ]
