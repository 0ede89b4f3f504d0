"""The possible results of correcting one volume, and how each is proposed."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from holdstill.correction.assessment.volume import VolumeAssessment, assess_workspace
from holdstill.correction.config import ACCEPTANCE
from holdstill.correction.recover import Recovery
from holdstill.correction.restoration import measure_correction, restore_volume
from holdstill.networks.assessor import Assessor
from holdstill.networks.restorer import Restorer
from holdstill.results import GRADE_THRESHOLDS, Assessment, Decision


@dataclass(frozen=True)
class Candidate:
    """The unchanged input, or the input after reconstruction, restoration or both."""

    volume: Tensor
    """Shape (LR, AP, SI), on the input's intensity scale."""
    source: VolumeAssessment
    """The input or its reconstruction: the volume before any restoration."""
    error_percent: float
    """The error that is estimated to remain."""
    decisions: tuple[Decision, ...] = ()
    reconstruction: Recovery | None = None
    is_restored: bool = False
    is_shared: bool = False
    """Whether it repeats the correction of a sibling volume, which was verified in this one."""

    @property
    def is_changed(self) -> bool:
        return self.is_restored or self.reconstruction is not None

    @property
    def assessment(self) -> Assessment:
        return self.source.summarise_result(self.error_percent)


def propose_input(assessment: VolumeAssessment) -> Candidate:
    return Candidate(assessment.space.volume, assessment, assessment.error_percent)


def propose_reconstruction(
    unchanged: Candidate, recovery: Recovery, assessor: Assessor
) -> tuple[Candidate, Candidate]:
    """Return the input and its reconstruction, with what `recovery` shows about both errors.

    The assessor mistakes the noise that inversion amplifies for motion, so the verified change is
    subtracted instead. A change that exceeds the input's estimated error raises that estimate.
    Only where both are within grade 1 can the assessor overrule verification.
    """
    volume = recovery.space.restore(recovery.body)
    assessment = assess_workspace(unchanged.source.space.for_other(volume), assessor)
    change = measure_correction(recovery.space.body, recovery.body - recovery.space.body)
    has_motion = max(change, unchanged.error_percent) >= GRADE_THRESHOLDS[0]
    max_error = ACCEPTANCE.max_assessed_error_ratio * unchanged.error_percent
    if not has_motion and assessment.error_percent > max_error:
        error = assessment.error_percent
    else:
        unchanged = replace(unchanged, error_percent=max(change, unchanged.error_percent))
        min_ratio = ACCEPTANCE.min_reconstruction_error_ratio
        error = _subtract_correction(unchanged.error_percent, change, min_ratio)
    return unchanged, Candidate(volume, assessment, error, recovery.decisions, recovery)


def _subtract_correction(error: float, correction: float, min_ratio: float) -> float:
    """Return the remaining error. A least-squares correction is orthogonal to what it leaves."""
    return math.sqrt(max(error**2 - correction**2, (min_ratio * error) ** 2))


def propose_restoration(base: Candidate, assessor: Assessor, restorer: Restorer) -> Candidate:
    """Restore `base`. The result is not assessed, because that would reward smoothing."""
    volume, removed_percent = restore_volume(base.source, base.error_percent, assessor, restorer)
    error = _subtract_correction(
        base.error_percent, removed_percent, ACCEPTANCE.min_restoration_error_ratio
    )
    reason = f"restoration changes the tissue by {removed_percent:.1f}%"
    decision = Decision("cleaning", (0, base.source.space.shape[2] // 2 - 1), True, reason)
    return replace(
        base,
        volume=volume,
        error_percent=error,
        decisions=(*base.decisions, decision),
        is_restored=True,
    )
