"""The default method's objective: the restorer, the assessor, or both in every step."""

from contextlib import nullcontext

import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.networks.assessor import Assessor
from holdstill.networks.folder import get_learned_networks, load_model
from holdstill.networks.model import DefaultModel, Model
from holdstill.networks.restorer import Restorer
from holdstill.training import optimisers
from holdstill.training.objectives.assessor import AssessorTask
from holdstill.training.objectives.base import Data, Descend, Objective, Validation, warm_up
from holdstill.training.objectives.restorer import RestorerTask
from holdstill.training.options import Options

RESTORER_BATCH_LENGTH = 2
"""The number of tensors in the restorer's batch."""


class DefaultObjective(Objective):
    """The pose estimators' detector and predictor are copied, and stay as they are."""

    architecture = DefaultModel
    model: DefaultModel

    def __init__(self, options: Options, data: Data, device: torch.device) -> None:
        super().__init__(options, data, device)
        model = self.initial_model() if options.fine_tune else load_model("default", device)
        assert isinstance(model, DefaultModel)
        assessor, restorer = get_learned_networks(model)
        if not options.fine_tune and options.network != "assessor":
            restorer = _build_restorer(model, self.recipe.width).to(device)
        if not options.fine_tune and options.network != "restorer":
            detector_weights = assessor.detector.state_dict()
            assessor = Assessor(self.recipe.width).to(device)
            assessor.detector.load_state_dict(detector_weights)
        model.attach_restorer(restorer)
        model.attach_assessor(assessor)
        self.networks = self.model = model.requires_grad_(False)
        tasks: dict[str, RestorerTask | AssessorTask] = {
            "restorer": RestorerTask(restorer, self.recipe, data, options.seed),
            "assessor": AssessorTask(assessor, self.recipe, data, options.seed),
        }
        self._tasks = {options.network: tasks[options.network]} if options.network else tasks
        trained = torch.nn.ModuleList(task.network for task in self._tasks.values())
        trained.train().requires_grad_()
        assessor.detector.requires_grad_(False)
        self.optimisers = optimisers.muon_with_adam(trained, self.recipe.learning_rate)
        # Simulation reads values back from the GPU. On its own stream it overlaps the last step.
        self._stream: torch.cuda.Stream | None = None
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]

    def start(self, rng: Generator) -> None:
        for task in self._tasks.values():
            task.start_sampling(rng)

    def draw(self, progress: float) -> list[Tensor]:
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            batch = [tensor for task in self._tasks.values() for tensor in task.draw_batch()]
        if self._stream:
            training_stream = torch.cuda.current_stream(self.device)
            training_stream.wait_stream(self._stream)
            for tensor in batch:
                tensor.record_stream(training_stream)
        return batch

    def step(self, batch: list[Tensor], descend: Descend) -> dict[str, Tensor]:
        boundary = RESTORER_BATCH_LENGTH if "restorer" in self._tasks else 0
        batches = {"restorer": batch[:boundary], "assessor": batch[boundary:]}
        losses = {name: task.compute_loss(batches[name]) for name, task in self._tasks.items()}
        descend(torch.stack(list(losses.values())).sum(), self.optimisers)
        return losses

    def rate(self, step: int, progress: float) -> float:
        return warm_up(step) * optimisers.linear_decay(progress)

    def validate(self, model: Model) -> Validation:
        assert isinstance(model, DefaultModel)
        # The first call draws the validation noise, which must be the same in a resumed run.
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.options.seed)
            results = [task.validate_model(model) for task in self._tasks.values()]
        return Validation(
            sum(result.score for result in results),
            {name: value for result in results for name, value in result.figures.items()},
            {name: value for result in results for name, value in result.pictures.items()},
        )


def _build_restorer(model: DefaultModel, width: int) -> Restorer:
    """Return a new restorer, initialised from the networks of `model` if they have this `width`."""
    restorer = Restorer(width)
    if width == model.settings["predictor_width"]:
        restorer.detector.load_state_dict(model.detector.state_dict())
        restorer.predictor.load_state_dict(model.predictor.state_dict())
    return restorer
