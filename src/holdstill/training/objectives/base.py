"""What the loop needs from a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer

from holdstill.errors import HoldstillError
from holdstill.networks.folder import load_model
from holdstill.networks.model import Model
from holdstill.training.examples.pairs import TrainingPair
from holdstill.training.options import Options
from holdstill.training.scans import TrainingScan
from holdstill.training.stream import MakeExamples

VALIDATION_CASES = {"cuda": 16}
FEW_VALIDATION_CASES = 4
"""Elsewhere, simulating a case takes seconds."""
VALIDATION_SLICES = 8
WARM_UP_STEPS = 100

Descend = Callable[[Tensor, Sequence[Optimizer]], None]
"""Takes one step down a loss with these optimisers, together with any other processes."""


@dataclass(frozen=True)
class Data:
    clean: list[TrainingScan]
    held_out: list[TrainingScan]
    corrupted: list[TrainingScan]
    pairs: list[TrainingPair] = field(default_factory=list)
    held_out_pairs: list[TrainingPair] = field(default_factory=list)


@dataclass(frozen=True)
class Validation:
    """How a model does on people that it never saw."""

    score: float
    """Lower is better. The weights with the lowest are the ones that are kept."""
    figures: dict[str, float]
    pictures: dict[str, Tensor]
    """(rows, columns), from 0 to 1."""


class Objective(ABC):
    architecture: ClassVar[type[Model]]
    model: Model
    """What is saved for `correct`."""
    networks: nn.Module
    """All that is trained: the model, and any network that only helps to train it."""
    optimisers: list[Optimizer]

    def __init__(self, options: Options, data: Data, device: torch.device) -> None:
        self.options, self.recipe, self.data, self.device = options, options.recipe, data, device

    @abstractmethod
    def start(self, rng: Generator) -> None:
        """Open the streams of examples."""

    @abstractmethod
    def draw(self, progress: float) -> list[Tensor]:
        """The next batch. It has one of a few shapes. `progress` runs from 0 to 1."""

    @abstractmethod
    def step(self, batch: list[Tensor], descend: Descend) -> dict[str, Tensor]:
        """Learn from a batch, and return the losses.

        A CUDA graph may record this once and replay it: it must not read a value back from the
        device, nor do anything that differs from step to step outside its tensors.
        """

    @abstractmethod
    def rate(self, step: int, progress: float) -> float:
        """The share of the learning rate to use now."""

    @abstractmethod
    def validate(self, model: Model) -> Validation: ...

    def initial_model(self, **settings: Any) -> Model:
        """The model to fine-tune, or else a new one with these settings."""
        if self.options.fine_tune is None:
            return self.architecture(**settings).to(self.device)
        model = load_model(self.options.fine_tune, self.device)
        if model.method != self.architecture.method:
            raise HoldstillError(
                f"{self.options.fine_tune}: is a {model.method} model, "
                f"not {self.architecture.method}"
            )
        return model.train().requires_grad_()

    @torch.no_grad()
    def held_out_cases(self, make: MakeExamples) -> list[Tensor]:
        """The same cases every time, so that scores can be compared across a resumed run."""
        rng = np.random.default_rng(self.options.seed)
        count = VALIDATION_CASES.get(self.device.type, FEW_VALIDATION_CASES)
        people = rng.permutation(len(self.data.held_out))
        cases = [make(rng, self.data.held_out[index]) for index in islice(cycle(people), count)]
        return [case[:: max(1, len(case) // VALIDATION_SLICES)] for case in cases]


def warm_up(step: int) -> float:
    return min(1.0, (step + 1) / WARM_UP_STEPS)


def validate_slices(model: Model, cases: Sequence[Tensor]) -> Validation:
    """The error that a 2D network leaves in the tissue, on cases from `Slicer.pairs`."""
    errors, samples = [], []
    for case in cases:
        moved, still, tissue = torch.chunk(case, 3, 1)
        restored = model(moved.contiguous())
        errors.append(
            torch.stack([((image - still) * tissue).norm() for image in (moved, restored)])
        )
        samples.append(torch.stack([moved[0, 0], restored[0, 0], still[0, 0]]))
    before, after = torch.stack(errors).sum(0).tolist()
    left = after / max(before, 1e-12)
    return Validation(
        left, {"error left": left}, {"moved, corrected, still": contact_sheet(samples)}
    )


def contact_sheet(samples: Sequence[Tensor]) -> Tensor:
    """A column for each of the first few (versions, readout, phase) samples; phase runs upwards."""
    columns = [sample.mT.flip(1).flatten(0, 1) for sample in samples[:6]]
    return torch.cat(columns, 1).clamp(0, 1)
