"""Running MoCoNet or DR-CycleGAN as their papers do: on every slice, with no verification."""

import torch
from torch import Tensor

from holdstill.networks.slicewise import SliceModel
from holdstill.physics.frame import Frame
from holdstill.results import Axis, Spacing


@torch.no_grad()
def apply(model: SliceModel, volume: Tensor, spacing: Spacing, phase_axis: Axis) -> Tensor:
    """Correct a finite (LR, AP, SI) volume in slices that contain the phase axis."""
    frame = Frame.along(phase_axis, spacing)
    return frame.leave(model.restore(frame.enter(volume)))
