"""FreeSurfer's MGH and MGZ. The tags after the voxels, which nibabel drops, are kept."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader, footer_dtype, header_dtype
from numpy.typing import NDArray

from holdstill.errors import HoldstillError
from holdstill.io import arrays, limits, marks, names
from holdstill.scan import Scan, Volume

_COMMAND_LINE_TAG = 3
_LIA_DIRECTIONS = ((-1, 0, 0), (0, 0, -1), (0, 1, 0))


@dataclass(frozen=True)
class MghOrigin:
    header: bytes
    trailer: bytes
    """The sequence parameters, then tags such as the command history."""
    format: str = names.MGH

    def write(self, scan: Scan, path: Path, name: str) -> None:
        with arrays.open_to_write(path, name) as stream:
            stream.write(self.header)
            for volume in scan.volumes:
                stream.write(arrays.bytes_of(volume))
            stream.write(self.trailer.ljust(footer_dtype.itemsize, b"\0"))
            if scan.mark:
                text = marks.prepend_mark(scan).encode() + b"\0"
                stream.write(struct.pack(">iq", _COMMAND_LINE_TAG, len(text)) + text)


def read(path: Path) -> Scan:
    with arrays.open_to_read(path) as stream:
        block = stream.read(DATA_OFFSET)
        if len(block) < DATA_OFFSET or int.from_bytes(block[:4], "big") != 1:
            raise HoldstillError("is not an MGH file, or is truncated inside its header")
        header = MGHHeader(block[: header_dtype.itemsize])
        shape, dtype = [int(length) for length in header["dims"]], header.get_data_dtype()
        limits.check_layout(shape, dtype)
        affine = _compute_affine(header, block)
        limits.check_affine(affine)
        stored = arrays.read_array(stream, shape, dtype)
        trailer = stream.read(limits.MAX_HEADER_BYTES)
    volumes = arrays.split_volumes(Volume(stored, affine))
    mark_fields = marks.parse_mark(trailer.decode("latin-1"))
    return Scan(str(path), volumes, MghOrigin(block, trailer), **mark_fields)


def _compute_affine(header: MGHHeader, block: bytes) -> NDArray[np.float64]:
    """Without a positive goodRASFlag, FreeSurfer assumes 1 mm LIA voxels about the origin."""
    # nibabel sets the flag when it substitutes its own default, which is LSP.
    if np.frombuffer(block, header_dtype, count=1)["goodRASFlag"][0] <= 0:
        header["delta"], header["Mdc"], header["Pxyz_c"] = 1, _LIA_DIRECTIONS, 0
    return np.asarray(header.get_affine(), np.float64)
