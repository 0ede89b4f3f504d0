"""The assessor's part of the default objective."""

from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from holdstill.networks.assessment_features import AssessmentFeatures
from holdstill.networks.assessor import Assessor
from holdstill.networks.line_assessor import LineAssessor
from holdstill.networks.model import DefaultModel
from holdstill.results import GRADE_THRESHOLDS
from holdstill.training.examples.assessment import ExampleBuffer, ExampleGenerator
from holdstill.training.objectives.base import Data, Validation
from holdstill.training.objectives.ringing import compute_ringing_loss, compute_slice_losses
from holdstill.training.options import Recipe

BATCH_SIZE = 32
RECOVERABLE_LOSS_WEIGHT, LINE_LOSS_WEIGHT = 0.7, 5.0
CELL_STRIDE = 5
"""A step sees every n-th texture cell, from a random offset."""
VALIDATION_ACQUISITION_COUNT = 12


class AssessorTask:
    """Learns from the features of whole slabs, with and without motion."""

    def __init__(self, network: Assessor, recipe: Recipe, data: Data, seed: int) -> None:
        self.network, self._detector = network, network.detector
        self._recipe, self._data, self._seed = recipe, data, seed

    def start_sampling(self, rng: Generator) -> None:
        data, self._rng, self._batch_count = self._data, rng, 0
        self._generator = ExampleGenerator(
            data.clean, data.pairs, self._detector, rng, self._recipe.crop
        )
        self._buffer = ExampleBuffer(rng)

    def draw_batch(self) -> list[Tensor]:
        if self._batch_count % self._recipe.reuse == 0:
            self._buffer.add_examples(self._generator.generate_examples())
        self._batch_count += 1
        return subsample_cells(self._rng, self._buffer.draw_batch(BATCH_SIZE))

    def compute_loss(self, batch: list[Tensor]) -> Tensor:
        return compute_assessment_loss(self.network, batch)

    def validate_model(self, model: DefaultModel) -> Validation:
        assert model.assessor is not None
        losses = [
            compute_assessment_loss(model.assessor, batch) for batch in self._validation_batches
        ]
        loss = float(torch.stack(losses).mean())
        return Validation(loss, {"assessment loss": loss}, {})

    @cached_property
    def _validation_batches(self) -> list[list[Tensor]]:
        rng, data = np.random.default_rng(self._seed), self._data
        generator = ExampleGenerator(
            data.held_out, data.held_out_pairs, self._detector, rng, self._recipe.crop
        )
        return [
            [tensor[None] for tensor in example.draw_tensors(rng)]
            for _ in range(VALIDATION_ACQUISITION_COUNT)
            for example in generator.generate_examples()
        ]


def subsample_cells(rng: Generator, batch: list[Tensor]) -> list[Tensor]:
    """Return `batch` with a fraction of its texture cells, which dominate the cost of a step."""
    index = AssessmentFeatures._fields.index("texture")
    cells = batch[index][:, :, rng.integers(CELL_STRIDE) :: CELL_STRIDE]
    cells = cells[:, :, : batch[index].shape[2] // CELL_STRIDE]
    return [*batch[:index], cells, *batch[index + 1 :]]


def compute_assessment_loss(assessor: Assessor, batch: list[Tensor]) -> Tensor:
    """Return the sum of both branches' losses, for stacked `AssessmentExample.draw_tensors`."""
    *line_batch, images, local_errors, crop_errors = batch
    image_batch = [images, local_errors, crop_errors, line_batch[-1]]
    line_loss = compute_line_branch_loss(assessor.line_branch, line_batch)
    return line_loss + compute_ringing_loss(assessor.image_branch, image_batch)


def compute_line_branch_loss(network: LineAssessor, batch: list[Tensor]) -> Tensor:
    *tensors, slice_errors, line_scores, flags = (tensor.float() for tensor in batch)
    features = AssessmentFeatures(*tensors)
    output = network(features)
    is_on_axis, is_recoverable, has_exact_target = flags.T[..., None]
    is_recoverable = is_recoverable * (slice_errors > GRADE_THRESHOLDS[0] / 2)
    cross_entropy = partial(F.binary_cross_entropy_with_logits, reduction="none")
    line_losses = cross_entropy(output.line_logits, line_scores * is_on_axis[..., None]).mean(2)
    losses = (
        compute_slice_losses(output.motion_logits, output.log_errors, slice_errors, is_on_axis)
        + RECOVERABLE_LOSS_WEIGHT * cross_entropy(output.recoverable_logits, is_recoverable)
        + LINE_LOSS_WEIGHT * line_losses * has_exact_target
    )
    tissue_weights = (8 * features.texture[..., 0].mean(2)).clamp(max=1)
    loss: Tensor = (losses * tissue_weights).mean()
    return loss
