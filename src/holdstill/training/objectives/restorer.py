"""The restorer's part of the default objective."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from holdstill.networks.detector import true_damage
from holdstill.networks.model import DefaultModel
from holdstill.networks.restorer import Restorer
from holdstill.training.examples.sampler import CropSampler
from holdstill.training.objectives.base import Data, Validation, contact_sheet
from holdstill.training.options import Recipe

ERROR_FLOOR = 0.03
"""Of bright tissue. Smaller errors do not gain weight by being small."""
NOISE_LOSS_WEIGHT, LINE_LOSS_WEIGHT = 0.7, 0.25
VALIDATION_BATCH_COUNT = 8


class RestorerTask:
    """Learns from crops of simulated acquisitions and of real pairs."""

    def __init__(self, network: Restorer, recipe: Recipe, data: Data, seed: int) -> None:
        self.network, self._recipe, self._data, self._seed = network, recipe, data, seed
        self._device = network.head.weight.device

    def start_sampling(self, rng: Generator) -> None:
        recipe, data = self._recipe, self._data
        self._sampler = CropSampler(
            data.clean, data.pairs, rng, self._device, crop_size=recipe.crop, reuse=recipe.reuse
        )

    def draw_batch(self) -> list[Tensor]:
        return self._sampler.draw_batch(self._recipe.batch)

    def compute_loss(self, batch: list[Tensor]) -> Tensor:
        return compute_restoration_loss(self.network, *batch)[0]

    def validate_model(self, model: DefaultModel) -> Validation:
        assert model.restorer is not None
        losses, errors, samples = [], [], []
        for images, is_simulated in self._validation_batches:
            loss, (image, restored, target) = compute_restoration_loss(
                model.restorer, images, is_simulated
            )
            losses.append(loss)
            squared = [
                _compute_mean((x - target).square(), images[3].float()) for x in (image, restored)
            ]
            errors.append(
                torch.stack([is_simulated, ~is_simulated]).float() @ torch.stack(squared, 1).sqrt()
            )
            samples.append(torch.stack([image, restored, target])[:, 0, image.shape[1] // 2])
        totals = zip(
            ("error left", "real error left"), torch.stack(errors).sum(0).tolist(), strict=True
        )
        figures = {name: after / before for name, (before, after) in totals if before > 0}
        sheet = contact_sheet([sample for sample in samples if sample.shape == samples[0].shape])
        return Validation(
            float(torch.stack(losses).mean()), figures, {"input, restored, target": sheet}
        )

    @cached_property
    def _validation_batches(self) -> list[list[Tensor]]:
        rng, data = np.random.default_rng(self._seed), self._data
        sampler = CropSampler(
            data.held_out,
            data.held_out_pairs,
            rng,
            self._device,
            crop_size=self._recipe.crop,
            reuse=1,
        )
        return [sampler.draw_batch(self._recipe.batch) for _ in range(VALIDATION_BATCH_COUNT)]


def compute_restoration_loss(
    restorer: Restorer, images: Tensor, is_simulated: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """Return the loss of a batch from `CropSampler`, and its inputs, outputs and targets."""
    image, noisy_target, clean_target, weight = images.float()
    artefact_correction, noise_correction, line_logits = restorer(image)
    without_artefact = image + artefact_correction
    # A real rescan has its own noise, so it constrains only the sum of the two corrections.
    is_split = is_simulated[:, None, None, None]
    denoised = torch.where(is_split, without_artefact.detach(), without_artefact) + noise_correction
    restored = torch.where(is_split, without_artefact, denoised)
    target = torch.where(is_split, noisy_target, clean_target)
    noise_losses = _compute_relative_loss(denoised, image, clean_target, weight) * is_simulated
    losses = (
        _compute_relative_loss(restored, image, target, weight) + NOISE_LOSS_WEIGHT * noise_losses
    )
    line_loss = F.binary_cross_entropy_with_logits(line_logits, true_damage(image, target))
    return losses.mean() + LINE_LOSS_WEIGHT * line_loss, (image, restored, target)


def _compute_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Return each crop's weighted mean, which tends to zero for a crop without tissue."""
    return (values * weight).mean((1, 2, 3)) / (weight.mean((1, 2, 3)) + 0.02)


def _compute_relative_loss(output: Tensor, image: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return each crop's RMS plus mean absolute error, over a power of the input's RMS error.

    A plain ratio would let nearly motion-free crops dominate, and the network learn the identity.
    """
    error = output - target
    before, after = (_compute_mean(x.square(), weight) for x in (image - target, error))
    absolute = _compute_mean((error.square() + (ERROR_FLOOR / 4) ** 2).sqrt(), weight)
    return ((after + ERROR_FLOOR**2 / 4).sqrt() + absolute) * (before + ERROR_FLOOR**2) ** -0.35
