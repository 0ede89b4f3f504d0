"""The loss of the assessor's ringing network, and the labels that both of its branches share."""

import math

import torch.nn.functional as F
from torch import Tensor

from holdstill.networks.assessment_features import FOREGROUND_LEVEL
from holdstill.networks.ringing import RingingNetwork
from holdstill.results import GRADE_THRESHOLDS

LABEL_STEEPNESS = 5.0
"""Of the motion label, as a logistic function of the log error."""
ERROR_LOSS_WEIGHT, LOCAL_LOSS_WEIGHT = 0.7, 1.0
LOCAL_ERROR_FLOOR = 0.008
"""Of bright tissue."""


def compute_slice_losses(
    motion_logits: Tensor, log_errors: Tensor, slice_errors: Tensor, is_on_axis: Tensor
) -> Tensor:
    """Return the classification plus the regression loss of each slice."""
    true_log_errors, threshold = slice_errors.clamp(min=0.05).log(), GRADE_THRESHOLDS[0]
    has_motion = (LABEL_STEEPNESS * (true_log_errors - math.log(threshold))).sigmoid() * is_on_axis
    classification = F.binary_cross_entropy_with_logits(motion_logits, has_motion, reduction="none")
    regression = F.smooth_l1_loss(log_errors, true_log_errors, reduction="none", beta=0.2)
    return classification + regression * has_motion * ERROR_LOSS_WEIGHT


def compute_ringing_loss(network: RingingNetwork, batch: list[Tensor]) -> Tensor:
    """`batch` contains crops, their cells' RMS errors, their slices' errors and their flags."""
    images, local_errors, slice_errors, flags = (tensor.float() for tensor in batch)
    is_on_axis, _, has_exact_target = flags.T[..., None]
    output = network(images)
    losses = compute_slice_losses(output.motion_logits, output.log_errors, slice_errors, is_on_axis)
    local_targets = (local_errors * is_on_axis[..., None, None] / LOCAL_ERROR_FLOOR).log1p()
    local_losses = F.smooth_l1_loss(
        output.local_log_errors, local_targets, reduction="none", beta=0.5
    )
    losses = losses + LOCAL_LOSS_WEIGHT * local_losses.mean((2, 3)) * has_exact_target
    tissue_weights = (8 * (images > FOREGROUND_LEVEL).float().mean((2, 3))).clamp(max=1)
    loss: Tensor = (losses * tissue_weights).mean()
    return loss
