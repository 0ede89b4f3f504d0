"""Replaying a training step as one CUDA graph.

These networks are small. Launched from Python one by one, their thousands of kernels can leave
a modern GPU idle for much of each step.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Step = Callable[[list[Tensor]], dict[str, Tensor]]
Shapes = tuple[torch.Size, ...]

EAGER_STEPS = 3
"""Optimiser states, FFT plans and workspaces must exist before recording starts."""


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    losses: dict[str, Tensor]


class Replayed:
    """Behaves like `step`, but the tensors that it returns are overwritten by the next call.

    One graph is recorded for each combination of shapes in the batch. They share their memory.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._call_counts: Counter[Shapes] = Counter()
        self._recordings: dict[Shapes, _Recording] = {}

    def __call__(self, batch: list[Tensor]) -> dict[str, Tensor]:
        shapes = tuple(tensor.shape for tensor in batch)
        self._call_counts[shapes] += 1
        if self._call_counts[shapes] <= EAGER_STEPS:
            return self._eagerly(batch)
        if shapes not in self._recordings:
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in batch]
            with torch.cuda.graph(graph, self._memory_pool, self._stream):
                self._recordings[shapes] = _Recording(graph, inputs, self._step(inputs))
        graph, inputs, losses = self._recordings[shapes]
        for recorded, tensor in zip(inputs, batch, strict=True):
            recorded.copy_(tensor)
        graph.replay()
        return losses

    def _eagerly(self, batch: list[Tensor]) -> dict[str, Tensor]:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            losses = self._step(batch)
        torch.cuda.synchronize()
        return losses
