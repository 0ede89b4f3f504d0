"""The stream of examples: made on the training device, and kept a while to be drawn again.

Simulating a movement costs as much as several steps of learning, and a batch learns most from
many different movements. So examples wait in a pool, in which the newest replace the oldest.
"""

from collections.abc import Callable, Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.training.scans import TrainingScan

MakeExamples = Callable[[Generator, TrainingScan], Tensor]
"""Makes (examples, ..., readout, phase) from one scan. All but the first size are fixed."""

EAGER_REFILLS = 8
"""So many first draws each add examples, so that the pool is varied from the start."""


class Stream:
    def __init__(
        self,
        scans: Sequence[TrainingScan],
        make: MakeExamples,
        rng: Generator,
        *,
        capacity: int,
        reuse: int,
    ) -> None:
        self._people: dict[str, list[TrainingScan]] = {}
        for scan in scans:
            self._people.setdefault(scan.subject, []).append(scan)
        self._make, self._rng, self._capacity, self._reuse = make, rng, capacity, reuse
        self._pool = torch.empty(0)
        self._made = self._steps = 0

    def advance(self) -> None:
        """Called once a step: adds new examples when they are due."""
        if self._steps < EAGER_REFILLS or self._steps % self._reuse == 0:
            self._refill()
        self._steps += 1

    def draw(self, count: int) -> Tensor:
        """Random examples from the pool, in single precision."""
        filled = min(self._made, self._capacity)
        return self._pool[torch.randint(filled, (count,), device=self._pool.device)].float()

    def _refill(self) -> None:
        # People are drawn, not scans, so that nobody counts more for having been scanned often.
        scans = list(self._people.values())[self._rng.integers(len(self._people))]
        with torch.no_grad():
            examples = self._make(self._rng, scans[self._rng.integers(len(scans))]).half()
        if not self._made:
            self._pool = examples.new_empty(self._capacity, *examples.shape[1:])
        places = torch.arange(self._made, self._made + len(examples), device=examples.device)
        self._pool[places % self._capacity] = examples
        self._made += len(examples)
