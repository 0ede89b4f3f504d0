"""The error of breathing that displaced both sides of k-space alike.

Such lines are intact but misplaced, so they leave no ghosts for the assessor to see. A coarse
estimate of the breathing measures them instead.
"""

from dataclasses import replace

import torch

from holdstill.correction.assessment.volume import VolumeAssessment, compute_linear_ramp
from holdstill.correction.breathing import displacement, is_trunk
from holdstill.correction.config import ASSESSMENT
from holdstill.networks.predictor import Predictor
from holdstill.results import AXES


def add_displacement_error(assessment: VolumeAssessment, predictor: Predictor) -> VolumeAssessment:
    """Return `assessment`, with the displacement if it is an axial torso."""
    space = assessment.space
    is_axial = AXES[space.frame.order[0]] == "SI"
    if not (is_axial and is_trunk(space)):
        return assessment
    change, probability = torch.tensor(
        [displacement(space, predictor), assessment.recoverable_probability]
    )
    confidence = max(
        compute_linear_ramp(change, *ASSESSMENT.displacement_range_percent),
        compute_linear_ramp(probability, *ASSESSMENT.breathing_probability_range),
    )
    error = ASSESSMENT.displacement_gain * float(change * confidence)
    return replace(assessment, displacement_percent=error)
