"""The steps in order, for one finite volume whose axes are (LR, AP, SI)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from holdstill.correction import baselines
from holdstill.correction.acceptance import build_outcome, select_candidate
from holdstill.correction.assessment.corruption import compute_corruption_scores
from holdstill.correction.assessment.respiration import add_displacement_error
from holdstill.correction.assessment.volume import VolumeAssessment, assess_volume
from holdstill.correction.candidate import (
    propose_input,
    propose_reconstruction,
    propose_restoration,
)
from holdstill.correction.config import ACCEPTANCE
from holdstill.correction.recover import Progress, Recovery, recover
from holdstill.correction.siblings import SharedCorrection
from holdstill.correction.workspace import Workspace
from holdstill.networks.folder import get_learned_networks, load_model
from holdstill.networks.model import DefaultModel, Model
from holdstill.networks.slicewise import SliceModel
from holdstill.physics.frame import Frame
from holdstill.results import AXES, GRADE_THRESHOLDS, Assessment, Axis, Decision, Outcome, Spacing


@torch.no_grad()
def assess(
    volume: Tensor, spacing: Spacing, model: Model, *, axes: Sequence[Axis] = AXES
) -> Assessment | None:
    """Grade `volume` along the likeliest of `axes`. Returns None if it is too small to assess."""
    assessment = _assess_input(volume, spacing, axes, _select_default_model(model, volume.device))
    return assessment.summarise_result() if assessment else None


@torch.no_grad()
def correct(
    volume: Tensor,
    spacing: Spacing,
    model: Model,
    *,
    axes: Sequence[Axis] = AXES,
    fast: bool = False,
    shared: SharedCorrection | None = None,
    progress: Progress | None = None,
) -> tuple[Tensor, Outcome]:
    """Return the corrected volume and what was done. If nothing was, `volume` itself is returned.

    Args:
        axes: The possible phase-encoding axes.
        fast: Restore only, without estimating the motion.
        shared: Pass the same object for all volumes of an acquisition, the brightest first.
        progress: Called with the current step and the fraction of the work that is done.
    """
    report = progress or (lambda step, done: None)
    report("Assessing", 0.0)
    networks = _select_default_model(model, volume.device)
    assessor, restorer = get_learned_networks(networks)
    assessment = _assess_input(volume, spacing, axes, networks)
    if assessment is None:
        summary = "Too small or too empty to judge; left unchanged."
        return volume, Outcome(None, None, False, summary)
    if isinstance(model, SliceModel):
        report(f"Running {model.method}", 0.1)
        before = assessment.summarise_result()
        corrected = baselines.apply(model, volume, spacing, before.phase_axis)
        after = assess(corrected, spacing, model, axes=[before.phase_axis])
        summary = f"Ran {model.method}, whose result is not verified."
        return corrected, Outcome(before, after, True, summary)

    shared = shared or SharedCorrection()
    rejections: tuple[Decision, ...] = ()
    candidates = shared.propose_repetition(
        assessment, spacing, axes, networks.predictor, assessor, restorer
    )
    if not candidates:
        candidates = [propose_input(assessment)]
        if not fast and _may_be_recoverable(assessment):
            recovery = _reconstruct_volume(assessment, spacing, networks, report)
            if recovery.undone:
                candidates = list(propose_reconstruction(candidates[0], recovery, assessor))
            else:
                rejections = recovery.decisions
        base = select_candidate(candidates)
        min_error = ACCEPTANCE.min_error_ratio_to_restore * candidates[0].error_percent
        if assessment.has_motion and base.error_percent >= min_error:
            report("Restoring", 0.85 if base.reconstruction or rejections else 0.2)
            candidates.append(propose_restoration(base, assessor, restorer))
    selected = select_candidate(candidates)
    if selected.is_changed and not shared.leader:
        shared.leader = selected
    return selected.volume, build_outcome(candidates, selected, rejections)


def _assess_input(
    volume: Tensor, spacing: Spacing, axes: Sequence[Axis], model: DefaultModel
) -> VolumeAssessment | None:
    assessment = assess_volume(volume, spacing, axes, get_learned_networks(model)[0])
    return assessment and add_displacement_error(assessment, model.predictor)


def _may_be_recoverable(assessment: VolumeAssessment) -> bool:
    is_likely = assessment.recoverable_probability >= ACCEPTANCE.min_recoverable_probability
    return is_likely or assessment.displacement_percent >= GRADE_THRESHOLDS[0]


def _select_default_model(model: Model, device: torch.device) -> DefaultModel:
    """Return `model`, or the shipped one for the papers' networks, which cannot assess."""
    selected = model if isinstance(model, DefaultModel) else load_model("default", device)
    assert isinstance(selected, DefaultModel)
    return selected


def _reconstruct_volume(
    assessment: VolumeAssessment, spacing: Spacing, model: DefaultModel, report: Progress
) -> Recovery:
    """Estimate the motion, and invert whatever part of it passes verification."""
    frame = Frame.along(assessment.space.frame.phase_axis, spacing)
    space = Workspace.of(assessment.space.volume, frame, assessment.space.level)
    scores = compute_corruption_scores(space.uncut, model.detector)
    return recover(space, scores, model.predictor, report)
