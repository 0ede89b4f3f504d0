"""Correcting the volumes of one acquisition alike, so that echo and Dixon ratios survive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from holdstill.correction.assessment.volume import (
    VolumeAssessment,
    assess_workspace,
    compute_linear_ramp,
)
from holdstill.correction.candidate import (
    Candidate,
    propose_input,
    propose_reconstruction,
    propose_restoration,
)
from holdstill.correction.config import ACCEPTANCE, RESTORATION
from holdstill.correction.recover import repeat
from holdstill.networks.assessor import Assessor
from holdstill.networks.predictor import Predictor
from holdstill.networks.restorer import Restorer
from holdstill.results import Axis, Spacing


@dataclass
class SharedCorrection:
    """The first correction of any volume of an acquisition, for the others to repeat."""

    leader: Candidate | None = None

    def propose_repetition(
        self,
        assessment: VolumeAssessment,
        spacing: Spacing,
        axes: Sequence[Axis],
        predictor: Predictor,
        assessor: Assessor,
        restorer: Restorer,
    ) -> list[Candidate]:
        """Return the unchanged input and the leader's correction of it, if that is verified."""
        leader, volume = self.leader, assessment.space.volume
        if leader is None or not leader.source.space.fits(volume, spacing, axes):
            return []
        if leader.source.space.frame != assessment.space.frame:
            assessment = assess_workspace(leader.source.space.for_other(volume), assessor)
        unchanged = candidate = propose_input(assessment)
        if earlier := leader.reconstruction:
            recovery = repeat(earlier, earlier.space.for_other(volume), predictor)
            if recovery is None:
                return []
            unchanged, candidate = propose_reconstruction(unchanged, recovery, assessor)
        if leader.is_restored:
            restored = propose_restoration(candidate, assessor, restorer)
            result = apply_leader_gain(leader, candidate.volume, restored.volume)
            if result is not None:
                candidate = replace(restored, volume=result)
        return [unchanged, replace(candidate, is_shared=True)] if candidate.is_changed else []


def apply_leader_gain(leader: Candidate, original: Tensor, restored: Tensor) -> Tensor | None:
    """Multiply each voxel of `original` by the factor by which restoration changed the leader.

    That preserves the ratio of the two volumes exactly. Where the leader is too dark to define a
    factor, the volume's own restoration `restored` applies.

    Returns:
        None if `restored` disagrees with the result, as when the volumes moved differently.
    """
    space = leader.source.space
    floor = RESTORATION.sibling_intensity_floor * space.level
    confidence = compute_linear_ramp(space.volume, 0, floor).square()
    relative_change = (leader.volume - space.volume) / space.volume.clamp(min=floor / 100)
    shared_change, own_change = original * relative_change * confidence, restored - original
    agreement = (shared_change * own_change).sum() / shared_change.square().sum()
    if not agreement >= ACCEPTANCE.min_sibling_agreement:
        return None
    result = original + shared_change + (1 - confidence) * own_change
    return torch.maximum(result, original.clamp(max=0))
