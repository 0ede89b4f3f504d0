"""The axis order in which the restorer reads a volume."""

from collections.abc import Sequence

from holdstill.physics.frame import Frame, slice_axis
from holdstill.results import AXES, Axis, Spacing


def choose_slab_frame(phase_axis: Axis, shape: Sequence[int], spacing: Spacing) -> Frame:
    """Return the frame whose slice axis is the thick one, or else the shorter transverse axis.

    Args:
        shape: The volume's size along LR, AP and SI.
        spacing: Its voxel size along those axes, in mm.
    """
    phase_index = AXES.index(phase_axis)
    slice_index, readout_index = sorted(
        (index for index in range(3) if index != phase_index),
        key=lambda index: (AXES[index] != slice_axis(spacing), shape[index]),
    )
    lengths = spacing[slice_index], spacing[readout_index], spacing[phase_index]
    return Frame(phase_axis, (slice_index, readout_index, phase_index), lengths)
