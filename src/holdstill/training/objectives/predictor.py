"""The objective of the pose estimators' networks: the detector and the line predictor."""

from bisect import bisect
from functools import cached_property

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from holdstill.networks.detector import HALF_DAMAGE, true_damage
from holdstill.networks.model import DefaultModel, Model
from holdstill.networks.predictor import Predictor, Task
from holdstill.physics.lines import line_power, weigh
from holdstill.training import optimisers
from holdstill.training.objectives.base import (
    Data,
    Descend,
    Objective,
    Validation,
    contact_sheet,
    warm_up,
)
from holdstill.training.options import Options
from holdstill.training.scans import TrainingScan
from holdstill.training.slabs import make_slab
from holdstill.training.stream import Stream
from holdstill.training.tasks import pose_tasks

POOLED_SLABS = 600
CROPS_PER_SLAB = 6
"""The predictor's batch over the detector's."""
STAGES, CLEANING_SHARES = (0.4, 0.75), (0.0, 0.15, 0.55)
"""Cleaning waits until filling has shaped the features. Sooner, an untrained detector marks even
the central lines as damaged, and the predictor learns to change nothing."""
NEGLIGIBLE_ERROR, TOTAL_WEIGHT = 0.01, 0.05
PREDICTED_LINES = 4
TESTED_FREQUENCIES = (0.125, 0.25, 0.375, 0.5)
"""Where line prediction is measured, as shares of the outermost line."""


class PredictorObjective(Objective):
    architecture = DefaultModel
    model: DefaultModel

    def __init__(self, options: Options, data: Data, device: torch.device) -> None:
        super().__init__(options, data, device)
        width = self.recipe.width
        model = self.initial_model(detector_width=max(1, 2 * width // 3), predictor_width=width)
        assert isinstance(model, DefaultModel)
        model.detach_learned_networks()
        self.networks = self.model = model
        if options.fine_tune is None:
            nn.init.zeros_(model.predictor.head.weight)
        self.optimisers = optimisers.muon_with_adam(model, self.recipe.learning_rate)

    def start(self, rng: Generator) -> None:
        self._rng = rng
        self._stream = Stream(
            self.data.clean, self._make, rng, capacity=POOLED_SLABS, reuse=self.recipe.reuse
        )

    def draw(self, progress: float) -> list[Tensor]:
        self._stream.advance()
        slabs = self._stream.draw(self.recipe.batch)
        _, _, slices, readout, _ = slabs.shape
        crops = slabs.narrow(2, int(self._rng.integers(slices // 2 + 1)), slices // 2)
        size = max(4, readout // 8 * 4)
        crops = crops.narrow(3, int(self._rng.integers(readout - size + 1)), size)
        stage = bisect(STAGES, 1 if self.options.fine_tune else progress)
        cleaning = slabs.new_full((), CLEANING_SHARES[stage])
        whole = slabs[: max(1, len(slabs) // CROPS_PER_SLAB)]
        return [whole, crops.contiguous(), cleaning]

    def step(self, batch: list[Tensor], descend: Descend) -> dict[str, Tensor]:
        slabs, crops, cleaning = batch
        misreading = detector_loss(self.model.detector(slabs[:, 0]), slabs[:, 0], slabs[:, 1])
        moved, still, damage = crops.unbind(1)
        given, weights, task = pose_tasks(moved, still, _lines_of(damage), cleaning)
        predicted = self.model.predictor(given, weights, task)
        # Only the weighted lines can be rewritten, so only they are judged.
        open_lines = (weights > 0).float()
        predictor_loss = relative_loss(
            weigh(predicted - still, open_lines), weigh(given - still, open_lines)
        )
        descend(misreading + predictor_loss, self.optimisers)
        return {"detector": misreading, "predictor": predictor_loss}

    def rate(self, step: int, progress: float) -> float:
        return warm_up(step) * optimisers.linear_decay(progress)

    def validate(self, model: Model) -> Validation:
        assert isinstance(model, DefaultModel)
        measured, samples = [], []
        for case in self._cases:
            moved, still = case[:, 0], case[:, 1]
            damage = model.detector(moved).sigmoid()
            cleaned = model.predictor(moved, damage, moved.new_full((1,), Task.CLEAN))
            misread = (damage - true_damage(moved, still)).abs().mean()
            measured.append(
                torch.stack([(moved - still).norm(), (cleaned - still).norm(), misread])
            )
            samples.append(torch.cat([moved, cleaned, still])[:, moved.shape[1] // 2])
        before, after, damage_error = torch.stack(measured).mean(0).tolist()
        stills = [case[:, 1] for case in self._cases]
        figures = {
            "error left": after / max(before, 1e-12),
            "damage error": damage_error,
            "R squared": line_prediction(model.predictor, stills, gap=False),
        }
        score = figures["error left"] + damage_error + 1 - figures["R squared"]
        return Validation(score, figures, {"moved, cleaned, still": contact_sheet(samples)})

    def _make(self, rng: Generator, scan: TrainingScan) -> Tensor:
        """(1, 3, slices, readout, phase): moved, still, and what the detector now reads."""
        pair = make_slab(rng, scan, self.recipe.crop, self.device)
        damage = self.model.detector(pair[:1]).sigmoid().repeat_interleave(2, -1)
        return torch.cat([pair, damage[:, :, None].expand_as(pair[:1])])[None]

    @cached_property
    def _cases(self) -> list[Tensor]:
        return self.held_out_cases(self._make)


def _lines_of(damage: Tensor) -> Tensor:
    """The pool holds damage as a volume, so that it is cropped with the images."""
    return damage[:, :, 0, ::2]


def detector_loss(logits: Tensor, moved: Tensor, still: Tensor) -> Tensor:
    """Each line's damage, and the error that they add up to, on which the grade rests."""
    damage = true_damage(moved, still)
    energy = line_power(moved) + 1e-12

    def log_error(shares: Tensor) -> Tensor:
        power = (shares.square() * energy).sum((1, 2)) / energy.sum((1, 2))
        return (power + NEGLIGIBLE_ERROR**2).log() / 2

    read = log_error(HALF_DAMAGE * logits.clamp(max=2).exp())
    true = log_error(HALF_DAMAGE * damage.logit(1e-6).clamp(max=2).exp())
    total = F.smooth_l1_loss(read, true, beta=0.3)
    return F.binary_cross_entropy_with_logits(logits, damage) + TOTAL_WEIGHT * total


def relative_loss(error: Tensor, given_error: Tensor) -> Tensor:
    """Each crop's error over the root of what it started with.

    A plain ratio would let nearly still crops rule the batch, and the network learn to do nothing.
    """

    def rms(volumes: Tensor) -> Tensor:
        return (volumes.square().mean((1, 2, 3)) + 1e-12).sqrt()

    size = rms(error) + error.abs().mean((1, 2, 3))
    return (size / rms(given_error).clamp(min=0.01).sqrt()).mean()


def line_prediction(predictor: Predictor, slabs: list[Tensor], *, gap: bool) -> float:
    """R squared: the share of the energy of four missing lines that the predictor explains.

    It is given the lines nearer the centre, and with `gap` the farther ones too. Slabs are
    (1, slices, readout, phase). Energies are summed over slabs, and R squared is averaged over
    `TESTED_FREQUENCIES`.
    """
    shares = []
    for frequency in TESTED_FREQUENCIES:
        energies = []
        for slab in slabs:
            line = torch.arange(slab.shape[-1] // 2, device=slab.device)
            first = round(frequency * len(line))
            tested = (line >= first) & (line < first + PREDICTED_LINES)
            missing = (tested if gap else line >= first).float().expand(1, slab.shape[1], -1)
            filled = predictor(weigh(slab, 1 - missing), missing, slab.new_full((1,), Task.FILL))
            energies.append((line_power(torch.cat([filled - slab, slab])) * tested).sum((1, 2)))
        unexplained, whole = torch.stack(energies).sum(0).tolist()
        shares.append(1 - unexplained / max(whole, 1e-12))
    return float(sum(shares) / len(shares))
