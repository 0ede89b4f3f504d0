"""Labelled features for the assessor, and their replay buffer."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from holdstill.networks.assessment_features import CELL_SIZE, extract_features
from holdstill.networks.detector import Detector, true_damage
from holdstill.training.examples.pairs import TrainingPair
from holdstill.training.examples.sampler import compute_scan_probabilities, draw_line_count
from holdstill.training.examples.slabs import (
    Slab,
    draw_real_slab,
    process_acquisition,
    simulate_acquisition,
)
from holdstill.training.scans import TrainingScan

MAX_SLAB_SHAPE = (16, 96)
"""(slice, readout)."""
MAX_CROP_SHAPE = (2, 32, 192)
"""For the image branch."""
OFF_AXIS_PROBABILITY = 0.2
"""That the motion's phase axis is not the slab's last axis, which makes the slab a negative."""
PROCESSING_SCALES = (0.35, 1.2)
"""Each simulated acquisition is processed once at each of these scales of the probabilities."""
CROP_PROBABILITY = 0.2
REAL_STILL_PROBABILITY = 0.45
BUFFER_SIZE = 1000
"""Examples for each shape. One takes about 1 MB."""


@dataclass(frozen=True)
class AssessmentExample:
    subject: str
    tensors: tuple[Tensor, ...]
    """In half precision: the fields of `AssessmentFeatures`, each slice's percentage error, the
    true line scores, and the flags `is_on_axis`, `is_recoverable` and `has_noisy_target`."""
    image: Tensor
    """Shape (slice, readout, phase)."""
    local_errors: Tensor
    """The RMS error of `image` in each in-plane cell."""

    def draw_tensors(self, rng: Generator) -> tuple[Tensor, ...]:
        """Return `tensors`, then a random crop of `image`, `local_errors` and the slice errors."""
        cell_sizes = 1, CELL_SIZE, CELL_SIZE
        image, local_errors, slice_errors = self.image, self.local_errors, self.tensors[-3]
        for axis, (max_size, cell_size) in enumerate(zip(MAX_CROP_SHAPE, cell_sizes, strict=True)):
            cell_count = min(max_size, image.shape[axis]) // cell_size
            first = int(rng.integers(image.shape[axis] // cell_size - cell_count + 1))
            image = image.narrow(axis, first * cell_size, cell_count * cell_size)
            local_errors = local_errors.narrow(axis, first, cell_count)
            slice_errors = slice_errors if axis else slice_errors.narrow(0, first, cell_count)
        flipped_axes = [axis for axis in (1, 2) if rng.random() < 0.5]
        return (
            *self.tensors,
            image.flip(flipped_axes),
            local_errors.flip(flipped_axes),
            slice_errors,
        )


class ExampleGenerator:
    def __init__(
        self,
        scans: Sequence[TrainingScan],
        pairs: Sequence[TrainingPair],
        detector: Detector,
        rng: Generator,
        crop_size: int,
    ) -> None:
        self._scans, self._pairs, self._detector, self._rng = scans, pairs, detector, rng
        self._scan_probabilities, self._crop_size = compute_scan_probabilities(scans), crop_size
        self._device = detector.head.weight.device

    @torch.no_grad()
    def generate_examples(self) -> Iterator[AssessmentExample]:
        """Yield the examples of one simulated acquisition, and one of a real pair."""
        rng = self._rng
        slice_count, readout_size = (min(size, self._crop_size // 8 * 4) for size in MAX_SLAB_SHAPE)
        scan = self._scans[rng.choice(len(self._scans), p=self._scan_probabilities)]
        shape = slice_count, readout_size, draw_line_count(rng, self._crop_size)
        is_on_axis = rng.random() >= OFF_AXIS_PROBABILITY
        acquisition = simulate_acquisition(rng, scan, shape, self._device, is_on_axis=is_on_axis)
        for scale in PROCESSING_SCALES:
            slab = self._crop_lines(process_acquisition(rng, acquisition, scale))
            yield self._build_example(scan.subject, slab)
            yield self._build_example(scan.subject, slab.remove_motion())
        if self._pairs:
            pair = self._pairs[rng.choice(len(self._pairs))]
            is_still = rng.random() < REAL_STILL_PROBABILITY
            slab = draw_real_slab(
                rng,
                pair,
                (slice_count, readout_size, draw_line_count(rng, self._crop_size)),
                self._device,
                is_still=is_still,
                is_on_axis=rng.random() >= (0.5 if is_still else OFF_AXIS_PROBABILITY),
                processing_scale=rng.uniform(0, 1),
                requires_rescan=False,
            )
            yield self._build_example(pair.subject, self._crop_lines(slab))

    def _crop_lines(self, slab: Slab) -> Slab:
        """Sometimes crop through the tissue along the phase axis."""
        if self._rng.random() >= CROP_PROBABILITY:
            return slab
        line_counts = [draw_line_count(self._rng, self._crop_size) for _ in range(6)]
        line_count = min(slab.images.shape[3], *line_counts)
        first = (slab.images.shape[3] - line_count) // 2
        return replace(slab, images=slab.images.narrow(3, first, line_count))

    def _build_example(self, subject: str, slab: Slab) -> AssessmentExample:
        flipped_axes = [axis for axis in (2, 3) if self._rng.random() < 0.5]
        image, target = slab.images[:2].float().flip(flipped_axes)[:, None]
        flags = image.new_tensor([[slab.is_on_axis, slab.is_recoverable, slab.has_noisy_target]])
        labels = slab.slice_errors[None], true_damage(image, target), flags
        tensors = (*extract_features(image, self._detector), *labels)
        local_errors = F.avg_pool2d((image - target).square(), CELL_SIZE).sqrt()
        *stored, stored_image, stored_errors = (
            x[0].half() for x in (*tensors, image, local_errors)
        )
        return AssessmentExample(subject, tuple(stored), stored_image, stored_errors)


class ExampleBuffer:
    """Keeps the newest examples, and draws batches of one shape."""

    def __init__(self, rng: Generator) -> None:
        self._rng = rng
        self._examples: dict[torch.Size, deque[AssessmentExample]] = defaultdict(
            lambda: deque(maxlen=BUFFER_SIZE)
        )

    def add_examples(self, examples: Iterable[AssessmentExample]) -> None:
        for example in examples:
            self._examples[example.image.shape].append(example)

    def draw_batch(self, batch_size: int) -> list[Tensor]:
        groups = list(self._examples.values())
        sizes = np.array([len(group) for group in groups])
        group = groups[self._rng.choice(len(groups), p=sizes / sizes.sum())]
        examples = (
            group[index].draw_tensors(self._rng)
            for index in self._rng.integers(len(group), size=batch_size)
        )
        return [torch.stack(tensors) for tensors in zip(*examples, strict=True)]
