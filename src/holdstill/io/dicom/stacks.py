"""Sorting the frames of a series into stacks, each of which becomes one volume."""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io.dicom import geometry
from holdstill.io.dicom.frames import Frame

_DIRECTION_TOLERANCE = 0.015
"""For each direction cosine. It permits rounding to two decimals."""
_MAX_SLAB_ANGLE_DEG = 75
_MIN_SLICE_COUNT_WITH_REFERENCES = 8
_MIN_SLAB_SLICE_COUNT = 3
_MIN_SLAB_GAP_STEPS = 2.5


def sort_frames(frames: list[Frame]) -> tuple[list[list[Frame]], list[Frame]]:
    """Return the stacks, each sorted along its normal, and the single planning pictures."""
    groups = _group_by_orientation(frames)
    slabs = [group for group in groups if len(group) > 1] or groups[:1]
    references = [group[0] for group in groups if len(group) == 1 and group is not slabs[0]]
    normals = np.array([slab[0].normal for slab in slabs])
    if np.abs(normals @ normals.T).min() < np.cos(np.radians(_MAX_SLAB_ANGLE_DEG)):
        raise UnsuitableScanError("has slices in perpendicular orientations, as a localiser has")
    if references and len(frames) - len(references) < _MIN_SLICE_COUNT_WITH_REFERENCES:
        raise UnsuitableScanError(
            "has single slices in several orientations, as a localiser or a radial series has"
        )

    stacks = [stack for slab in slabs for stack in _split_contrasts(slab)]
    if _has_consecutive_instance_numbers(frames):
        is_tilted = len(slabs) > 1
        stacks = [part for stack in stacks for part in _split_parallel_slabs(stack, is_tilted)]
    return stacks, references


def _group_by_orientation(frames: list[Frame]) -> list[list[Frame]]:
    groups = []
    orientations = np.array([frame.orientation for frame in frames])
    indices = np.arange(len(frames))
    while len(indices):
        differences = np.abs(orientations[indices] - orientations[indices[0]]).max(axis=1)
        is_parallel = differences < _DIRECTION_TOLERANCE
        groups.append([frames[index] for index in indices[is_parallel]])
        indices = indices[~is_parallel]
    return groups


def _split_contrasts(frames: list[Frame]) -> list[list[Frame]]:
    """Split frames of one orientation by echo time, image type and repetition."""
    # Some scanners round the echo time differently in each slice package of one stack.
    has_repeats = len(geometry.group_by_depth(frames)) < len(frames)
    frames_by_contrast = defaultdict(list)
    for frame in frames:
        echo_time, image_type = frame.contrast
        frames_by_contrast[echo_time * has_repeats, image_type].append(frame)
    groups = [frames_by_contrast[key] for key in sorted(frames_by_contrast)]
    stacks = [stack for group in groups for stack in _split_repeats(group)]
    if len(stacks) > 1 and not has_repeats:
        _check_image_type_is_uniform(stacks)
    return stacks


def _check_image_type_is_uniform(stacks: list[list[Frame]]) -> None:
    """Raise if `stacks` are the parts of one stack that has a few slices of another type."""
    main_stack = max(stacks, key=len)
    if not geometry.find_gaps(main_stack):
        return
    others = [frame for stack in stacks if stack is not main_stack for frame in stack]
    is_magnitude = all(frame.image_type.is_magnitude for frame in others)
    label = "" if is_magnitude else " (phase, real or imaginary)"
    raise HoldstillError(
        f"{len(others)} of its {len(others) + len(main_stack)} slices have another "
        f"ImageType{label} than the rest, such as {others[0].file_name}"
    )


def _split_repeats(frames: list[Frame]) -> list[list[Frame]]:
    frames_by_depth = geometry.group_by_depth(frames)
    depth_counts = Counter(map(len, frames_by_depth))
    if len(depth_counts) > 1:
        repeats = max(frames_by_depth, key=len)
        if depth_counts[len(repeats)] * 2 >= len(frames_by_depth):
            raise HoldstillError("some positions have more slices than others: slices are missing")
        raise HoldstillError(
            f"{' and '.join(dict.fromkeys(frame.file_name for frame in repeats[-2:]))}: "
            f"{len(repeats)} different images are at one position, and most positions have fewer; "
            "a slice is surplus, or a repetition is incomplete"
        )
    if len(frames_by_depth[0]) > 1:
        for repeats in frames_by_depth:
            repeats.sort(key=lambda frame: frame.time)
    return [list(stack) for stack in zip(*frames_by_depth, strict=True)]


def _has_consecutive_instance_numbers(frames: list[Frame]) -> bool:
    datasets = {id(frame.dataset): frame for frame in frames}
    numbers = sorted(frame.number("InstanceNumber") for frame in datasets.values())
    return all(following - number == 1 for number, following in pairwise(numbers))


def _split_parallel_slabs(stack: list[Frame], is_tilted: bool) -> list[list[Frame]]:
    """Split `stack` at the gaps that missing slices do not explain.

    `is_tilted` says that the series has slabs in other orientations, so long gaps are expected.
    """
    boundaries = []
    for gap in geometry.find_gaps(stack):
        step_count = gap.length_mm / gap.step_mm
        # The rounding error of the step accumulates over the gap.
        tolerance_mm = geometry.DECIMAL_ROUNDING_MM * (2 + 2 * step_count / len(stack))
        is_off_grid = abs(gap.length_mm - round(step_count) * gap.step_mm) > tolerance_mm
        if step_count > _MIN_SLAB_GAP_STEPS and (is_tilted or is_off_grid):
            boundaries.append(gap.next_index)
    slabs = [stack[start:stop] for start, stop in pairwise([0, *boundaries, len(stack)])]
    return slabs if min(map(len, slabs)) >= _MIN_SLAB_SLICE_COUNT else [stack]
