"""The geometry of a stack of frames, whose positions and orientations may be rounded."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from holdstill.errors import HoldstillError
from holdstill.io.arrays import LPS_TO_RAS
from holdstill.io.dicom.frames import Frame

_MIN_GAP_RATIO = 1.6
"""Of a gap to the regular step. Rounding gives up to 1.5, and a missing slice gives 2."""
_POSITION_TOLERANCE_STEPS = 0.1
_MAX_ROUNDING_ERROR_STEPS = 0.4
DECIMAL_ROUNDING_MM = 0.1001
_INTEGER_ROUNDING_MM = 1.0
_MIN_DISTINCT_DEPTH_MM = 1e-3


class Gap(NamedTuple):
    next_index: int
    """The index of the frame after the gap."""
    length_mm: float
    step_mm: float
    """The regular step of the stack."""


def group_by_depth(frames: list[Frame]) -> list[list[Frame]]:
    """Return the frames at each position along the normal, in ascending order of position."""
    depths = np.array([frame.position for frame in frames]) @ frames[0].normal
    order = np.argsort(depths, kind="stable")
    steps = np.diff(depths[order])
    tolerance = np.clip(steps.max(initial=0) / 4, _MIN_DISTINCT_DEPTH_MM, DECIMAL_ROUNDING_MM)
    groups = np.split(order, np.flatnonzero(steps > tolerance) + 1)
    return [[frames[index] for index in indices] for indices in groups]


def find_gaps(stack: list[Frame]) -> list[Gap]:
    lengths = _compute_step_lengths(stack)
    if not len(lengths):
        return []
    is_gap = lengths > _MIN_GAP_RATIO * np.quantile(lengths, 0.5, method="lower")
    step_mm = lengths[~is_gap].mean()
    return [Gap(int(index) + 1, lengths[index], step_mm) for index in np.flatnonzero(is_gap)]


def compute_affine(stack: list[Frame]) -> NDArray[np.float64]:
    """Return the transform from (column, row, slice) to RAS millimetres."""
    first = stack[0]
    row_spacing, column_spacing = first.vector("PixelSpacing", 2)
    affine = np.eye(4)
    affine[:3, 0] = first.orientation[:3] * column_spacing
    affine[:3, 1] = first.orientation[3:] * row_spacing
    affine[:3, 2] = _compute_slice_step(stack) if len(stack) > 1 else first.normal
    affine[:3, 3] = first.position
    return LPS_TO_RAS @ affine


def _compute_step_lengths(stack: list[Frame]) -> NDArray[np.float64]:
    """Return the distances between consecutive slices along their normal."""
    return np.diff([frame.position @ stack[0].normal for frame in stack])


def _compute_slice_step(stack: list[Frame]) -> NDArray[np.float64]:
    """Return the mean step between slices, or raise if rounding cannot explain the deviations."""
    lengths = _compute_step_lengths(stack)
    summary = f"uneven slice spacing ({lengths.min():.3g} to {lengths.max():.3g} mm)"
    if find_gaps(stack):
        raise HoldstillError(f"{summary}: a slice is missing")

    positions = np.array([frame.position for frame in stack])
    regular_positions, step = np.linspace(positions[0], positions[-1], len(stack), retstep=True)
    step_mm = float(np.linalg.norm(step))
    rounding_mm = min(_estimate_rounding(stack, lengths), _MAX_ROUNDING_ERROR_STEPS * step_mm)
    deviation_mm = np.abs(positions - regular_positions).max()
    if deviation_mm > max(rounding_mm, _POSITION_TOLERANCE_STEPS * step_mm):
        raise HoldstillError(f"{summary}: a slice is {deviation_mm:.2g} mm off a regular grid")
    return np.asarray(step)


def _estimate_rounding(stack: list[Frame], step_lengths: NDArray[np.float64]) -> float:
    """Return the coarsest rounding, in millimetres, that the positions may have."""
    first = stack[0]
    nominal_step_mm = abs(first.number("SpacingBetweenSlices")) or first.number("SliceThickness")
    has_exact_steps = np.isclose(np.median(step_lengths), nominal_step_mm)
    has_integers = all((frame.position % 1 == 0).all() for frame in stack)
    return _INTEGER_ROUNDING_MM if has_integers and not has_exact_steps else DECIMAL_ROUNDING_MM
