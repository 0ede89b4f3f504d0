"""The one axis order and intensity scale in which volumes are simulated and corrected."""

from dataclasses import dataclass

import torch
from torch import Tensor

from holdstill.physics import poses as rigid
from holdstill.results import AXES, Axis, Motion, Spacing

THICK_SLICES = 1.7
"""Voxels this many times longer than they are wide belong to a stack of 2D slices."""


def slice_axis(spacing: Spacing) -> Axis | None:
    """The axis across the slices of a thick-slice stack; None for near-cubic voxels."""
    _, middle, longest = sorted(spacing)
    return AXES[spacing.index(longest)] if longest > THICK_SLICES * middle else None


def tissue_level(volume: Tensor) -> float:
    """The brightness of bright tissue: the 99th percentile of the voxels above the mean."""
    step = 2 if volume.numel() > 1 << 20 else 1
    voxels = volume[::step, ::step, ::step].flatten()
    bright = voxels[voxels >= voxels.mean().clamp(max=voxels.max())]
    return float(bright.topk(1 + len(bright) // 100, sorted=False).values.min()) or 1.0


@dataclass(frozen=True)
class Frame:
    """Takes a volume between its (LR, AP, SI) axes and (slices, readout, phase)."""

    phase_axis: Axis
    order: tuple[int, int, int]
    spacing: Spacing
    """Millimetres along slices, readout and phase."""

    @classmethod
    def along(cls, phase_axis: Axis, spacing: Spacing) -> Frame:
        """Slices are the thick axis if there is one, and otherwise axial where they can be."""
        phase = AXES.index(phase_axis)
        slices, readout = {"LR": (2, 1), "AP": (2, 0), "SI": (0, 1)}[phase_axis]
        if AXES[readout] == slice_axis(spacing):
            slices, readout = readout, slices
        lengths = spacing[slices], spacing[readout], spacing[phase]
        return cls(phase_axis, (slices, readout, phase), lengths)

    @property
    def reverse_order(self) -> list[int]:
        return [self.order.index(axis) for axis in range(3)]

    def enter(self, volume: Tensor) -> Tensor:
        return volume.permute(self.order).contiguous()

    def leave(self, volume: Tensor) -> Tensor:
        return volume.permute(self.reverse_order)

    def motion(self, poses: Tensor) -> Motion:
        """Poses in this frame, told along the volume's own axes."""
        return Motion(self.phase_axis, rigid.permute(poses, self.reverse_order).cpu().numpy())

    def poses(self, motion: Motion, device: torch.device) -> Tensor:
        return rigid.permute(torch.tensor(motion.poses, device=device), self.order)
