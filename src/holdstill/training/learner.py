"""One method's weights as they learn: steps, their running average, and their saved state."""

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy

import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor
from torch.optim import Optimizer

from holdstill.errors import HoldstillError
from holdstill.networks.devices import has_bfloat16
from holdstill.training.graphs import Replayed, Step
from holdstill.training.objectives.base import Objective
from holdstill.training.optimisers import parameters_of, scale_rate

AVERAGED_SHARE = 0.05
"""The model that is kept averages about this last share of the steps, which calms their jitter."""


class Learner:
    def __init__(self, objective: Objective, processes: PartialState) -> None:
        self.objective, self._alone = objective, processes.num_processes == 1
        self.average = deepcopy(objective.model).eval().requires_grad_(False)
        on_cuda = objective.device.type == "cuda"
        # On a CPU, bfloat16 gives garbage for the gradients of some small 3D convolutions.
        self.mixed_precision = on_cuda and has_bfloat16(objective.device)
        self._step: Step = self._learn
        if objective.options.cuda_graph:
            if not (on_cuda and self._alone):
                raise HoldstillError("--cuda-graph needs a single process on a CUDA device")
            self._step = Replayed(self._learn)
        self._averaged = list(self.average.state_dict().values())
        self._live = list(objective.model.state_dict().values())

    def step(self, number: int, progress: float) -> dict[str, Tensor]:
        """Learn from the next batch. The losses stay on the device, so that nothing waits."""
        for optimiser in self.objective.optimisers:
            scale_rate(optimiser, self.objective.rate(number, progress))
        losses = self._step(self.objective.draw(progress))
        torch._foreach_lerp_(self._averaged, self._live, 1 / (1 + AVERAGED_SHARE * number))
        return losses

    def state(self) -> dict[str, Tensor]:
        tensors = self._weights()
        for owner, optimiser in enumerate(self.objective.optimisers):
            for index, weight in enumerate(parameters_of([optimiser])):
                for name, tensor in optimiser.state[weight].items():
                    tensors[f"optimiser/{owner}/{index}/{name}"] = tensor
        return tensors

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self._weights().items():
            tensor.copy_(saved[name])
        for key, tensor in saved.items():
            if key.startswith("optimiser/"):
                _, owner, index, name = key.split("/")
                optimiser = self.objective.optimisers[int(owner)]
                weight = parameters_of([optimiser])[int(index)]
                # Fused optimisers need their moments in the same memory layout as the weights.
                optimiser.state[weight][name] = (
                    torch.empty_like(weight).copy_(tensor) if tensor.ndim else tensor.to(weight)
                )

    def _weights(self) -> dict[str, Tensor]:
        return {
            **self.objective.networks.state_dict(prefix="live/"),
            **self.average.state_dict(prefix="average/"),
        }

    def _autocast(self, enabled: bool) -> torch.autocast:
        # No cache of cast weights: they change within a step, and within a recorded graph.
        kind = self.objective.device.type
        return torch.autocast(kind, torch.bfloat16, enabled, cache_enabled=False)

    def _learn(self, batch: list[Tensor]) -> dict[str, Tensor]:
        with self._autocast(self.mixed_precision):
            losses = self.objective.step(batch, self._descend)
        return {name: loss.detach() for name, loss in losses.items()}

    def _descend(self, loss: Tensor, optimisers: Sequence[Optimizer]) -> None:
        weights = parameters_of(optimisers)
        for optimiser in optimisers:
            optimiser.zero_grad()
        with self._autocast(False), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # graphs are optional
            torch.autograd.backward(loss, inputs=weights)
            if not self._alone:
                _average_gradients([weight.grad for weight in weights if weight.grad is not None])
            for optimiser in optimisers:
                optimiser.step()


def _average_gradients(gradients: list[Tensor]) -> None:
    """In one message. DistributedDataParallel would not take a GAN's several passes a step."""
    mean = reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
    parts = torch.split(mean, [gradient.numel() for gradient in gradients])
    for gradient, part in zip(gradients, parts, strict=True):
        gradient.copy_(part.view(gradient.shape))
