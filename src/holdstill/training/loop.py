"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor
from torch.nn.utils import get_total_norm

from holdstill.errors import HoldstillError
from holdstill.networks.folder import save_model
from holdstill.training import output
from holdstill.training.checkpoints import Checkpoints, Record
from holdstill.training.learner import Learner
from holdstill.training.objectives.base import Objective
from holdstill.training.scans import Note, subjects

CHECKPOINTS_PER_RUN = 10
LONGEST_UNSAVED_SECONDS = 300
REPORT_SECONDS = 2
VALIDATION_SHARE = 0.2
"""A checkpoint goes without validation where that would take more than this share of the time."""
DIVERGED = 1e3
"""Images are normalised, so every healthy loss, weight and score is far below this."""


@dataclass(frozen=True)
class Status:
    step: int
    progress: float
    """From 0 to 1: the nearer of the limits on steps and on time."""
    losses: dict[str, float]


class Loop:
    """Resumes from the output folder's newest checkpoint, if there is one."""

    def __init__(self, objective: Objective, processes: PartialState, note: Note) -> None:
        self.objective, self.options = objective, objective.options
        self.learner = Learner(objective, processes)
        self._processes, self._note = processes, note
        self._checkpoints = Checkpoints(self.options.output / output.CHECKPOINTS)
        self.record = Record({"method": objective.model.method, **objective.model.settings})
        self._next_validation = 0.0
        self._resume()
        # The seed moves on with the step, or a resumed run would meet its first examples again.
        rng = np.random.default_rng([self.options.seed, processes.process_index, self.record.step])
        torch.manual_seed(int(rng.integers(1 << 62)))
        objective.start(rng)

    @property
    def progress(self) -> float:
        by_time = self.record.seconds / (60 * self.options.minutes) if self.options.minutes else 0
        return min(1.0, max(self.record.step / self.objective.recipe.steps, by_time))

    def run(self, watch: Callable[[Status], None]) -> Record:
        if self.progress == 1:
            self._note("This run is complete; raise --steps or --minutes to train further.")
            return self.record
        is_main = self._processes.is_main_process
        self._processes.wait_for_everyone()  # all have resumed before anything is written
        with (
            output.claim(self.options.output, self.record.step) if is_main else nullcontext() as log
        ):
            if log and self.options.fine_tune and self.record.best_score is None:
                self._validate(log)  # the starting weights are the ones to beat
            started = time.monotonic() - self.record.seconds
            while self.progress < 1:
                self._train_until_checkpoint(started, watch, log)
                if log:
                    if self.progress == 1 or time.monotonic() >= self._next_validation:
                        self._validate(log)
                    self._checkpoints.save(self.record, self.learner.state())
        self._processes.wait_for_everyone()
        self._note(
            f"{self.options.output}: holds the best model, from step {self.record.best_step} of "
            f"{self.record.step}. Held out: {describe(self.record.best_figures)}"
        )
        return self.record

    def _resume(self) -> None:
        if found := self._checkpoints.load(self._note):
            record, tensors = found
            if record.identity != self.record.identity:
                made = ", ".join(f"{name} {value}" for name, value in record.identity.items())
                raise HoldstillError(
                    f"{self.options.output}: holds a run with other settings ({made}); "
                    "repeat them to resume it, or train into another folder"
                )
            self.record = record
            self.learner.restore(tensors)
            self._note(f"Resuming from step {record.step}.")

    def _train_until_checkpoint(
        self, started: float, watch: Callable[[Status], None], log: output.Log | None
    ) -> None:
        record = self.record
        target = min(1.0, self.progress + 1 / CHECKPOINTS_PER_RUN) - 1e-9
        deadline = record.seconds + LONGEST_UNSAVED_SECONDS
        reported = record.seconds
        recent: list[Tensor] = []
        is_due = False
        while not is_due:
            losses = self.learner.step(record.step, self.progress)
            recent.append(torch.stack(list(losses.values())))
            record.step += 1
            record.seconds = self._agree(time.monotonic() - started)
            is_due = self.progress >= target or record.seconds >= deadline
            if is_due or record.seconds >= reported + REPORT_SECONDS:
                values = reduce(torch.stack(recent).mean(0), "mean").tolist()
                means = dict(zip(losses, values, strict=True))
                self._check(means)
                watch(Status(record.step, self.progress, means))
                if log:
                    log.scalars("loss", means, record.step)
                recent, reported = [], record.seconds
        # The last update comes after the last loss, so only the weights can show what it did.
        weights = list(self.objective.networks.parameters())
        self._check({"largest weight": float(get_total_norm(weights, math.inf).detach())})

    def _agree(self, seconds: float) -> float:
        """One clock for all processes, so that they stop at the same step."""
        if self._processes.num_processes == 1:
            return seconds
        return float(reduce(torch.tensor(seconds, device=self.objective.device), "mean"))

    def _check(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not abs(value) < DIVERGED:
                raise HoldstillError(
                    f"{self.options.output}: training diverged by step {self.record.step} "
                    f"({name}: {value:.3g}); earlier checkpoints are kept, so run it again with a "
                    "lower --learning-rate"
                )

    def _validate(self, log: output.Log) -> None:
        """Judge the averaged weights, and make them the folder's model if they are the best yet."""
        record, started = self.record, time.monotonic()
        with torch.no_grad():
            validation = self.objective.validate(self.learner.average)
        self._next_validation = started + (time.monotonic() - started) / VALIDATION_SHARE
        self._check({"held-out score": validation.score})
        log.validation(validation, record.step)
        self._note(f"Step {record.step}, held out: {describe(validation.figures)}")
        if record.best_score is None or validation.score < record.best_score:
            record.best_score, record.best_step = validation.score, record.step
            record.best_figures = validation.figures
            save_model(self.learner.average, self.options.output, self._provenance())

    def _provenance(self) -> dict[str, object]:
        """Counts but no names or paths: a model folder is made to be shared."""
        options, device = self.options, self.objective.device
        facts: dict[str, object] = {
            **asdict(self.objective.recipe),
            "steps": self.record.step,
            "minutes": round(self.record.seconds / 60, 2),
            "hardware": torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else device.type,
            "processes": self._processes.num_processes,
            "mixed_precision": self.learner.mixed_precision,
            "fine_tuned": options.fine_tune is not None,
            "muon": options.muon or options.method in ("default", "predictor"),
            "seed": options.seed,
            "people": {
                name: len(subjects(scans, 0)) for name, scans in vars(self.objective.data).items()
            },
            "held_out": self.record.best_figures,
        }
        facts.pop("width")  # the model's settings say it, and rightly also when fine-tuning
        if options.method == "drcyclegan":
            facts |= {
                name: getattr(options, name)
                for name in ("sum_loss", "critic_steps", "simulated_pairs")
            }
        return facts


def describe(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in figures.items())
