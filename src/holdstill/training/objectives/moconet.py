"""MoCoNet's objective: the mean squared error on its paper's simulation."""

from dataclasses import replace
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from holdstill.networks.features import feature_sheet
from holdstill.networks.moconet import MoCoNet
from holdstill.networks.model import Model
from holdstill.networks.slicewise import SIZE_STEP
from holdstill.training import optimisers
from holdstill.training.augmentation import random_window
from holdstill.training.objectives.base import (
    Data,
    Descend,
    Objective,
    Validation,
    validate_slices,
    warm_up,
)
from holdstill.training.options import Options
from holdstill.training.slices import Slicer
from holdstill.training.stream import Stream

SEVERITY = 5.0
"""One or two movements of up to this many millimetres and degrees, on all three axes."""
POOLED_SLICES = 4096
SMALLEST_POOLED = 192
"""Voxels. Smaller crops are cut anew at each step, or a network would learn the pool by heart."""


class MoCoNetObjective(Objective):
    architecture = MoCoNet

    def __init__(self, options: Options, data: Data, device: torch.device) -> None:
        super().__init__(options, data, device)
        model = self.initial_model(width=self.recipe.width, residual=options.residual)
        assert isinstance(model, MoCoNet)
        self.networks = self.model = model
        model.to(memory_format=torch.channels_last)
        rate = self.recipe.learning_rate
        if options.muon:
            self.optimisers = optimisers.muon_with_adam(model, rate)
        else:
            self.optimisers = [
                optimisers.build(torch.optim.RMSprop, model.parameters(), rate, alpha=0.9, eps=1e-7)
            ]
        widest = max(max(scan.voxels.shape) for scan in data.clean)
        size = max(self.recipe.crop, min(SMALLEST_POOLED, widest // SIZE_STEP * SIZE_STEP))
        slicer = Slicer((size, size), device)
        self._make = partial(
            slicer.pairs, model=model, motion="sudden", severity=SEVERITY, axis="AP"
        )

    def start(self, rng: Generator) -> None:
        self._rng = rng
        self._stream = Stream(
            self.data.clean, self._make, rng, capacity=POOLED_SLICES, reuse=self.recipe.reuse
        )

    def draw(self, progress: float) -> list[Tensor]:
        self._stream.advance()
        pairs = self._stream.draw(self.recipe.batch)
        for axis in (-2, -1):
            pairs = torch.stack(
                [random_window(self._rng, p, axis, self.recipe.crop) for p in pairs]
            )
        return [pairs[:, :1].contiguous(), pairs[:, 1:2].contiguous()]

    def step(self, batch: list[Tensor], descend: Descend) -> dict[str, Tensor]:
        moved, still = batch
        loss = F.mse_loss(self.model(moved), still)
        descend(loss, self.optimisers)
        return {"squared error": loss}

    def rate(self, step: int, progress: float) -> float:
        return warm_up(step) * (optimisers.linear_decay(progress) if self.options.muon else 1)

    def validate(self, model: Model) -> Validation:
        assert isinstance(model, MoCoNet)
        validation = validate_slices(model, self._cases)
        _, features = feature_sheet(model, self._cases[0][:1, :1])
        return replace(validation, pictures={**validation.pictures, "feature maps": features})

    @cached_property
    def _cases(self) -> list[Tensor]:
        return self.held_out_cases(self._make)
