"""Voxel arrays to and from byte streams, first axis fastest, without copies."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from holdstill.errors import HoldstillError
from holdstill.io import names
from holdstill.scan import Volume

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_CHUNK_BYTES = 2**22
_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def open_to_read(path: Path) -> Iterator[BufferedIOBase]:
    """Compression is told by content: browsers unpack downloads and leave `.gz` in the name."""
    with path.open("rb") as file:
        is_gzipped = file.peek().startswith(_GZIP_MAGIC)
        with igzip.IGzipFile(fileobj=file) if is_gzipped else file as stream:
            yield stream


@contextmanager
def open_to_write(path: Path, name: str) -> Iterator[BufferedIOBase]:
    with path.open("wb") as file:
        if not names.is_gzipped(name):
            yield file
            return
        # With no name or time in the gzip header, equal scans give equal files.
        with igzip.IGzipFile("", "wb", compresslevel=2, fileobj=file, mtime=0) as stream:
            yield stream


def read_array(stream: BufferedIOBase, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    array = np.empty(math.prod(shape), dtype)
    buffer = array.view(np.uint8).data
    filled = 0
    while filled < len(buffer):
        count = stream.readinto(buffer[filled : filled + _CHUNK_BYTES])
        if not count:
            raise HoldstillError(f"truncated: {filled:,} of {len(buffer):,} bytes of voxels")
        filled += count
    return array.reshape(shape, order="F")


def bytes_of(volume: Volume) -> memoryview:
    return volume.stored.ravel(order="F").view(np.uint8).data


def split_volumes(whole: Volume) -> tuple[Volume, ...]:
    """The 3D volumes of one whose `stored` has further axes, as views in the file's order."""
    stack = whole.stored.reshape((*whole.stored.shape[:3], -1), order="F")
    return tuple(replace(whole, stored=stack[..., index]) for index in range(stack.shape[3]))


def join_volumes(arrays: Sequence[NDArray[Any]], shape: Sequence[int]) -> NDArray[Any]:
    """The inverse of `split_volumes`."""
    first = arrays[0]
    # Without a dtype, stacking would change to this machine's byte order.
    stack = first if len(arrays) == 1 else np.stack(arrays, axis=-1, dtype=first.dtype)
    return stack.reshape(shape, order="F")
