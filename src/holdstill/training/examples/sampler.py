"""Batches of crops for the restorer, drawn from replay buffers of slabs."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.networks.layers import SIZE_STEP
from holdstill.training.augmentation import random_flips
from holdstill.training.examples.pairs import TrainingPair
from holdstill.training.examples.slabs import (
    Shape,
    Slab,
    draw_real_slab,
    process_acquisition,
    simulate_acquisition,
)
from holdstill.training.scans import TrainingScan

LINE_COUNT_FACTORS = {0.25: 0.04, 0.375: 0.08, 0.625: 0.15, 0.8125: 0.2, 1.0: 0.43, 1.25: 0.1}
"""The probability of each line count, as a multiple of the recipe's crop size."""
MIN_LINE_COUNT = 32
MAX_CROP_SHAPE, MAX_CPU_CROP_SHAPE = (16, 64), (8, 32)
"""(slice, readout). A CPU completes few steps, and learns more from smaller crops."""
BUFFER_SIZE = 80
"""Simulated slabs for each line count."""
REAL_FRACTION = 0.65
"""Of a batch, if there are real pairs."""
SIMULATED_PROCESSING_SCALE, REAL_PROCESSING_SCALE = 0.7, 0.25
"""Real scans have been processed already, so further processing is less likely."""


class CropSampler:
    """Draws batches, and simulates a new slab for every `reuse`-th one."""

    def __init__(
        self,
        scans: Sequence[TrainingScan],
        pairs: Sequence[TrainingPair],
        rng: Generator,
        device: torch.device,
        *,
        crop_size: int,
        reuse: int,
    ) -> None:
        self._scans, self._pairs, self._rng, self._device = scans, pairs, rng, device
        self._scan_probabilities = compute_scan_probabilities(scans)
        self._crop_size, self._reuse, self._batch_count = crop_size, reuse, 0
        self._slabs: dict[Shape, deque[Slab]] = defaultdict(lambda: deque(maxlen=BUFFER_SIZE))

    @torch.no_grad()
    def draw_batch(self, batch_size: int) -> list[Tensor]:
        """Return `Slab.images` stacked on axis 1, and whether each crop is simulated."""
        rng, device = self._rng, self._device
        max_shape = MAX_CPU_CROP_SHAPE if device.type == "cpu" else MAX_CROP_SHAPE
        slice_count, readout_size = (min(size, self._crop_size // 32 * 8) for size in max_shape)
        shape = slice_count, readout_size, draw_line_count(rng, self._crop_size)
        slabs = self._slabs[shape]
        if not slabs or self._batch_count % self._reuse == 0:
            scan = self._scans[rng.choice(len(self._scans), p=self._scan_probabilities)]
            slab_shape = 2 * slice_count, 2 * readout_size, shape[2]
            acquisition = simulate_acquisition(rng, scan, slab_shape, device, is_on_axis=True)
            slabs.append(process_acquisition(rng, acquisition, SIMULATED_PROCESSING_SCALE))
        self._batch_count += 1
        real_count = int(REAL_FRACTION * batch_size + rng.random()) if self._pairs else 0
        selected = [self._draw_real_slab(shape) for _ in range(real_count)]
        selected += [
            slabs[index] for index in rng.integers(len(slabs), size=batch_size - real_count)
        ]
        images = torch.stack([self._draw_crop(slab.images, shape) for slab in selected], 1)
        return [images, torch.arange(batch_size, device=device) >= real_count]

    def _draw_real_slab(self, shape: Shape) -> Slab:
        return draw_real_slab(
            self._rng,
            self._pairs[self._rng.choice(len(self._pairs))],
            (shape[0], 2 * shape[1], shape[2]),
            self._device,
            is_still=False,
            is_on_axis=True,
            processing_scale=REAL_PROCESSING_SCALE,
            requires_rescan=True,
        )

    def _draw_crop(self, images: Tensor, shape: Shape) -> Tensor:
        for axis, size in enumerate(shape[:2], 1):
            images = images.narrow(
                axis, int(self._rng.integers(images.shape[axis] - size + 1)), size
            )
        return random_flips(self._rng, images, (1, 2, 3))


def draw_line_count(rng: Generator, crop_size: int) -> int:
    factor = rng.choice(list(LINE_COUNT_FACTORS), p=list(LINE_COUNT_FACTORS.values()))
    return max(MIN_LINE_COUNT, round(float(factor) * crop_size / SIZE_STEP) * SIZE_STEP)


def compute_scan_probabilities(scans: Sequence[TrainingScan]) -> list[float]:
    """Weight subjects equally within each kind of scan, and kinds by the root of their size.

    A common kind, such as skull-stripped 3D heads, would otherwise displace the rare ones.
    """
    groups: dict[tuple[bool, ...], Counter[str]] = defaultdict(Counter)
    kinds = [(scan.is_thick, scan.is_stripped, scan.is_torso) for scan in scans]
    for scan, kind in zip(scans, kinds, strict=True):
        groups[kind][scan.subject] += 1
    weights = [
        len(groups[kind]) ** -0.5 / groups[kind][scan.subject]
        for scan, kind in zip(scans, kinds, strict=True)
    ]
    return [weight / sum(weights) for weight in weights]
