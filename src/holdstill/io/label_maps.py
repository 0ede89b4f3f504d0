"""Detection of masks and label maps from their voxel values."""

import numpy as np
from numpy.typing import NDArray

_MIN_UNIFORM_FRACTION = 0.5
"""The fraction of foreground voxels that equal their next neighbour along all three axes."""
_SLICE_STEP = 4


def is_label_map(voxels: NDArray[np.float32]) -> bool:
    """Return whether finite `voxels` have two values, or are piecewise-constant integers."""
    if ((voxels == voxels.min()) | (voxels == voxels.max())).all():
        return True
    slices, next_slices = voxels[:-1:_SLICE_STEP], voxels[1::_SLICE_STEP]
    sample = slices[:, :-1, :-1]
    is_uniform = (
        (sample == next_slices[:, :-1, :-1])
        & (sample == slices[:, 1:, :-1])
        & (sample == slices[:, :-1, 1:])
    )
    labels, counts = np.unique(sample[is_uniform], return_counts=True)
    if len(labels) < 2 or (labels != np.rint(labels)).any():
        return False
    is_foreground = sample != labels[counts.argmax()]
    # The air in a coarsely quantised image is uniform too, but its tissue is not.
    is_bright = is_foreground & (sample >= sample[is_foreground].mean(dtype=float))
    return bool(
        is_uniform[is_foreground].mean() > _MIN_UNIFORM_FRACTION
        and is_uniform[is_bright].mean() > _MIN_UNIFORM_FRACTION / 2
    )
