"""Limits on inputs. They are checked before any voxel is allocated."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdstill.errors import HoldstillError, UnsuitableScanError

MAX_VOXELS = 2**30
"""In all the volumes of one scan together: about ten heads at 0.5 mm."""
MAX_VOLUME_COUNT = 4096
MAX_AXIS_LENGTH = 32767
MAX_HEADER_BYTES = 2**26
MAX_TEXT_HEADER_BYTES = 2**20
MAX_DIRECTORY_DEPTH = 64
MAX_ARCHIVE_ENTRY_COUNT = 50_000
MAX_ARCHIVE_INDEX_BYTES = 2**24
MAX_ARCHIVE_ENTRY_BYTES = 2**31
MAX_ARCHIVE_EXPANDED_BYTES = 2**33


def check_directory_depth(depth: int) -> None:
    _check_limit(depth, MAX_DIRECTORY_DEPTH, "is nested {} directories below the input")


def check_archive_index_size(byte_count: int) -> None:
    _check_limit(byte_count, MAX_ARCHIVE_INDEX_BYTES, "the list of zip entries has {} bytes")


def check_archive_sizes(entry_sizes: Sequence[int]) -> None:
    _check_limit(len(entry_sizes), MAX_ARCHIVE_ENTRY_COUNT, "the zip archive has {} entries")
    _check_limit(
        sum(entry_sizes), MAX_ARCHIVE_EXPANDED_BYTES, "the zip archive expands to {} bytes"
    )
    largest_size = max(entry_sizes, default=0)
    _check_limit(largest_size, MAX_ARCHIVE_ENTRY_BYTES, "a zip entry expands to {} bytes")


def check_volume_count(count: int) -> None:
    _check_limit(count, MAX_VOLUME_COUNT, "has {} volumes")


def check_voxel_count(count: int) -> None:
    _check_limit(count, MAX_VOXELS, "the header claims {} voxels")


def check_layout(shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    if not shape or min(shape) < 1:
        raise HoldstillError(f"the header claims an impossible size, {tuple(shape)}")
    check_voxel_count(math.prod(int(length) for length in shape))
    if dtype.kind not in "iuf":
        raise UnsuitableScanError("holds colour or complex values, not a magnitude MR image")
    if len(shape) < 3 or min(shape[:3]) == 1:
        raise UnsuitableScanError("has only one slice; give the whole volume or series")
    check_volume_count(math.prod(int(length) for length in shape[3:]))
    _check_limit(max(shape[:3]), MAX_AXIS_LENGTH, "has {} voxels along one axis")


def check_affine(affine: NDArray[np.float64]) -> None:
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise HoldstillError("the header gives no usable voxel size and orientation")


def _check_limit(value: int, limit: int, message_template: str) -> None:
    if value > limit:
        raise HoldstillError(f"{message_template.format(f'{value:,}')}; the limit is {limit:,}")
