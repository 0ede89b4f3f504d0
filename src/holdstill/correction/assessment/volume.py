"""The assessment of a volume: its phase-encoding axis, estimated error and grade."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from holdstill.correction.assessment.slices import (
    SliceAssessments,
    assess_all_slices,
    assess_slab,
    concatenate_assessments,
)
from holdstill.correction.config import ASSESSMENT
from holdstill.correction.partial_fourier import find_step
from holdstill.correction.preprocessing.orientation import choose_slab_frame
from holdstill.correction.preprocessing.slabs import select_window
from holdstill.correction.workspace import Workspace
from holdstill.networks.assessor import Assessor
from holdstill.physics.frame import slice_axis, tissue_level
from holdstill.results import GRADE_THRESHOLDS, Assessment, Axis, Spacing


def compute_grade(error_percent: float) -> int:
    return 1 + bisect(GRADE_THRESHOLDS, error_percent)


def compute_linear_ramp(values: Tensor, start: float, stop: float) -> Tensor:
    """Return 0 where `values` is at most `start`, rising to 1 at `stop`."""
    return ((values - start) / (stop - start)).clamp(0, 1)


@dataclass(frozen=True)
class VolumeAssessment:
    """A volume along one phase-encoding axis."""

    space: Workspace
    slices: SliceAssessments
    """All slices of a 2D stack, or a sample of those of a 3D scan."""
    displacement_percent: float = 0.0
    """Error that was measured by other means, and is a lower bound."""

    @property
    def is_stack(self) -> bool:
        return slice_axis(self.space.frame.spacing) is not None

    @cached_property
    def motion_probabilities(self) -> Tensor:
        """For each of `slices`. Motion in a 3D scan corrupts all slices, so they share one."""
        logits = self.slices.output.motion_logits
        if self.is_stack:
            return (logits + ASSESSMENT.stack_logit_offset).sigmoid()
        return self._average(logits).expand_as(logits).sigmoid()

    @property
    def motion_probability(self) -> float:
        return float(self._average(self.motion_probabilities))

    @property
    def has_motion(self) -> bool:
        return compute_grade(self.error_percent) > 1

    @property
    def recoverable_probability(self) -> float:
        """That pose estimation can find the motion. In a stack, one slice package suffices."""
        probabilities = self.slices.output.recoverable_logits.sigmoid()
        return float(self._average(probabilities.square()).sqrt())

    @cached_property
    def error_percent(self) -> float:
        return max(
            float(self._average(self._slice_errors.square()).sqrt()), self.displacement_percent
        )

    def summarise_result(self, error_percent: float | None = None) -> Assessment:
        """Return the public result, optionally with another estimate of the error."""
        error = self.error_percent if error_percent is None else error_percent
        powers = self.slices.line_powers
        scores = (self.slices.output.line_logits.sigmoid() * powers).sum(0) / powers.sum(0)
        return Assessment(
            compute_grade(error), self.space.frame.phase_axis, error, scores.cpu().numpy()
        )

    def contains_anatomy(self) -> bool:
        inner, _, outer, _ = self.slices.line_powers.sum(0)[1:].tensor_split(4)
        return bool(inner.mean() > ASSESSMENT.min_spectral_decay * outer.mean())

    @cached_property
    def _slice_errors(self) -> Tensor:
        """The predicted error holds only if there was motion, so the probability gates it."""
        start, stop = ASSESSMENT.motion_probability_range
        threshold, probabilities = GRADE_THRESHOLDS[0], self.motion_probabilities
        excess = (self.slices.output.log_errors.exp() - threshold).clamp(min=0)
        below_threshold = threshold * compute_linear_ramp(probabilities, 0, start)
        return below_threshold + excess * compute_linear_ramp(probabilities, start, stop)

    def _average(self, values: Tensor) -> Tensor:
        return values @ self.slices.energies / self.slices.energies.sum()


def assess_volume(
    volume: Tensor, spacing: Spacing, axes: Sequence[Axis], assessor: Assessor
) -> VolumeAssessment | None:
    """Assess an (LR, AP, SI) `volume` along the one of `axes` that most probably shows motion.

    Returns None if the volume is too small, or contains only noise.
    """
    level = tissue_level(volume)
    in_plane_axes = [axis for axis in axes if axis != slice_axis(spacing)] or axes
    frames = (choose_slab_frame(axis, volume.shape, spacing) for axis in in_plane_axes)
    assessments = (
        _assess_first_slabs(space, assessor)
        for space in (Workspace.of(volume, frame, level) for frame in frames)
        if space.shape[2] >= ASSESSMENT.min_line_count
        and min(space.shape[:2]) >= ASSESSMENT.min_transverse_size
    )
    usable = (assessment for assessment in assessments if assessment.contains_anatomy())
    best = max(
        usable, key=lambda one: one.motion_probability + one.recoverable_probability, default=None
    )
    return best and _exclude_one_sided_lines(_assess_remaining_slabs(best, assessor), assessor)


def _exclude_one_sided_lines(assessment: VolumeAssessment, assessor: Assessor) -> VolumeAssessment:
    """With zero-filled partial Fourier, assess only the lines that were acquired on both sides."""
    space = assessment.space
    step = find_step(space, assessment.slices.line_powers.sum(0))
    if step is None or not step.is_sure:
        return assessment
    shape = *space.shape[:2], 2 * (step.line - 1)
    inner = assess_workspace(replace(space, shape=shape), assessor)
    output, offset = inner.slices.output, ASSESSMENT.partial_fourier_logit_offset
    output = output._replace(
        motion_logits=output.motion_logits + offset,
        recoverable_logits=output.recoverable_logits + offset,
    )
    return replace(inner, slices=inner.slices._replace(output=output))


def assess_workspace(space: Workspace, assessor: Assessor) -> VolumeAssessment:
    """Assess a volume whose phase-encoding axis and grid are already decided."""
    return _assess_remaining_slabs(_assess_first_slabs(space, assessor), assessor)


def _is_sampled(space: Workspace) -> bool:
    is_stack = slice_axis(space.frame.spacing) is not None
    return not is_stack and space.shape[0] > 2 * ASSESSMENT.slab_slice_count


def _assess_at_depth(space: Workspace, depth: float, assessor: Assessor) -> SliceAssessments:
    return assess_slab(
        space, select_window(space.shape[0], ASSESSMENT.slab_slice_count, depth), assessor
    )


def _assess_first_slabs(space: Workspace, assessor: Assessor) -> VolumeAssessment:
    if _is_sampled(space):
        return VolumeAssessment(space, _assess_at_depth(space, ASSESSMENT.slab_depths[0], assessor))
    return VolumeAssessment(space, assess_all_slices(space, assessor, ASSESSMENT.slab_slice_count))


def _assess_remaining_slabs(first: VolumeAssessment, assessor: Assessor) -> VolumeAssessment:
    space = first.space
    if not _is_sampled(space) or first.motion_probability < ASSESSMENT.max_motion_free_probability:
        return first
    others = [_assess_at_depth(space, depth, assessor) for depth in ASSESSMENT.slab_depths[1:]]
    return VolumeAssessment(space, concatenate_assessments([first.slices, *others]))
