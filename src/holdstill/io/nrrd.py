"""NRRD, with an attached or a detached header.

Header lines are written back as they were read, because pynrrd drops non-ASCII characters.
"""

import bz2
import math
import os
import zlib
from dataclasses import dataclass
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from numpy.typing import NDArray

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import arrays, limits, marks, names, units
from holdstill.io.data_files import resolve_data_path
from holdstill.scan import Scan, Volume

_MAGIC = b"NRRD0005"
"""The newest version, since the oldest has no key/value pairs for the mark."""
_MARK_KEY = b"derivation:="
_DATA_FILE_FIELDS = (b"data file:", b"datafile:")
_SKIP_FIELDS = (b"line skip:", b"lineskip:", b"byte skip:", b"byteskip:")
_GZIP_ENCODINGS, _BZIP2_ENCODINGS = ("gzip", "gz"), ("bzip2", "bz2")
_GZIP_WBITS = zlib.MAX_WBITS | 16
_MAX_ITEM_BYTES = 8
_RAS, _LAS, _LPS = (1, 1, 1), (-1, 1, 1), (-1, -1, 1)
_SIGNS_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras", "rast"), _RAS),
    **dict.fromkeys(("left-anterior-superior", "las", "last"), _LAS),
}
"""Any other space, and none, is taken for LPS, as ITK and 3D Slicer take it."""


@dataclass(frozen=True)
class NrrdOrigin:
    lines: list[bytes]
    """The header after its first line, without the mark and the location of the data."""
    derivation: str
    """The value of the mark's field."""
    encoding: str
    shape: list[int]
    """With the axes in `order`."""
    order: tuple[int, ...]
    """The file's axes with the three spatial ones first."""
    format: str = names.NRRD

    def write(self, scan: Scan, path: Path, name: str) -> None:
        with path.open("wb") as file:
            file.writelines([self._encode_header(scan), b"\n", self._encode_voxels(scan)])

    def write_pair(self, scan: Scan, header_path: Path, data_path: Path, data_name: str) -> None:
        # The prefix keeps a name that starts with LIST from being parsed as that keyword.
        data_file_line = b"data file: ./" + os.fsencode(data_name) + b"\n"
        header_path.write_bytes(self._encode_header(scan) + data_file_line)
        data_path.write_bytes(self._encode_voxels(scan))

    def _encode_header(self, scan: Scan) -> bytes:
        lines = [_MAGIC, *self.lines]
        if derivation := marks.prepend_mark(scan, self.derivation):
            lines.append(_MARK_KEY + derivation.encode("latin-1"))
        return b"\n".join(lines) + b"\n"

    def _encode_voxels(self, scan: Scan) -> bytes:
        stored = arrays.join_volumes([volume.stored for volume in scan.volumes], self.shape)
        encoded = BytesIO()
        settings = {"encoding": self.encoding}
        nrrd.write(
            encoded, stored.transpose(*np.argsort(self.order)), settings, compression_level=1
        )
        return encoded.getvalue().partition(b"\n\n")[2]


def read(path: Path) -> Scan:
    with path.open("rb") as file:
        lines = _read_header_lines(file)
        data_offset = file.tell()
    data_path = _find_data_path(path, lines)
    header = _parse_header(lines)
    if any(kind.lower().endswith(("color", "complex")) for kind in header.get("kinds", ())):
        raise UnsuitableScanError("holds colour or complex values, not a magnitude MR image")
    spatial, steps = _spatial_axes(header)
    order = (*spatial, *(axis for axis in range(header["dimension"]) if axis not in spatial))
    shape = [int(header["sizes"][axis]) for axis in order]
    # Every NRRD type that pynrrd reads is a real number.
    limits.check_layout(shape, np.dtype(float))
    affine = _compute_affine(header, spatial, steps)
    limits.check_affine(affine)
    with (data_path or path).open("rb") as file:
        file.seek(0 if data_path else data_offset)
        stored = _read_voxels(header, file).transpose(order)

    fields = (line.removeprefix(_MARK_KEY) for line in lines if line.startswith(_MARK_KEY))
    derivation = next(fields, b"").decode("latin-1")
    omitted_fields = (_MARK_KEY, *_SKIP_FIELDS, *_DATA_FILE_FIELDS)
    kept_lines = [line for line in lines[1:] if not line.startswith(omitted_fields)]
    origin = NrrdOrigin(kept_lines, derivation, header["encoding"], shape, order)
    volumes = arrays.split_volumes(Volume(stored, affine))
    return Scan(str(path), volumes, origin, **marks.parse_mark(derivation))


def read_header(file: BufferedIOBase) -> dict[str, Any]:
    return _parse_header(_read_header_lines(file))


def find_data_path(path: Path) -> Path | None:
    with path.open("rb") as file:
        return _find_data_path(path, _read_header_lines(file))


def _read_voxels(header: dict[str, Any], file: BufferedIOBase) -> NDArray[Any]:
    """Decompression is done here because pynrrd does not bound the size of its result."""
    if header["encoding"] not in _GZIP_ENCODINGS + _BZIP2_ENCODINGS:
        return np.asarray(nrrd.read_data(header, file))
    for _ in range(
        min(header.get("lineskip", header.get("line skip", 0)), limits.MAX_TEXT_HEADER_BYTES)
    ):
        file.readline()
    is_gzip = header["encoding"] in _GZIP_ENCODINGS
    decompressor = zlib.decompressobj(_GZIP_WBITS) if is_gzip else bz2.BZ2Decompressor()
    max_size = math.prod(header["sizes"].tolist()) * _MAX_ITEM_BYTES + limits.MAX_TEXT_HEADER_BYTES
    content = decompressor.decompress(file.read(), max_size)
    if not decompressor.eof:
        is_too_large = len(content) == max_size
        raise (
            HoldstillError("has more data than its header describes") if is_too_large else EOFError
        )
    raw_header = header | {"encoding": "raw", "lineskip": 0}
    return np.asarray(nrrd.read_data(raw_header, BytesIO(content)))


def _read_header_lines(file: BufferedIOBase) -> list[bytes]:
    """Read up to the first empty line, or the end of a detached header."""
    lines = [file.readline(len(_MAGIC) + 2).rstrip()]
    if not lines[0].startswith(b"NRRD"):
        raise HoldstillError("is not a NRRD file" if lines[0] else "is empty")
    while line := file.readline(max(0, limits.MAX_TEXT_HEADER_BYTES - file.tell())).rstrip():
        lines.append(line)
    if file.tell() >= limits.MAX_TEXT_HEADER_BYTES:
        raise HoldstillError(f"the header exceeds {limits.MAX_TEXT_HEADER_BYTES:,} bytes")
    return lines


def _parse_header(lines: list[bytes]) -> dict[str, Any]:
    """Parse all fields but the data file, so that pynrrd reads the stream that it is given."""
    fields = (line for line in lines if not line.startswith(_DATA_FILE_FIELDS))
    text_lines = [units.replace_micro_prefix(line).decode("latin-1") for line in fields]
    return dict(nrrd.read_header(text_lines))


def _find_data_path(path: Path, lines: list[bytes]) -> Path | None:
    values = [line.partition(b":")[2] for line in lines if line.startswith(_DATA_FILE_FIELDS)]
    return resolve_data_path(path, values[0]) if values else None


def _spatial_axes(header: dict[str, Any]) -> tuple[list[int], NDArray[np.float64]]:
    """The axes that run through space, and one step along each, as rows.

    ITK saves time or echoes as a fourth dimension of space, so only the first three count.
    """
    if "space directions" in header:
        steps = header["space directions"]
        spatial = [
            i for i, step in enumerate(steps) if step is not None and np.isfinite(step).all()
        ][:3]
        return spatial, np.array([steps[axis][:3] for axis in spatial], float)
    if "spacings" not in header:
        raise HoldstillError("the header is truncated, or gives no voxel size")
    spatial = np.flatnonzero(np.isfinite(header["spacings"]))[:3].tolist()
    return spatial, np.diag(header["spacings"][spatial])


def _compute_affine(
    header: dict[str, Any], spatial_axes: list[int], steps: NDArray[np.float64]
) -> NDArray[np.float64]:
    affine = np.eye(4)
    affine[:3, :3] = steps.T
    affine[:3, 3] = header.get("space origin", np.zeros(3))[:3]
    # "space units" has one value for each world axis, and "units" one for each array axis.
    if "space units" in header:
        unit_names = header["space units"][:3]
    else:
        unit_names = [header["units"][axis] if "units" in header else "" for axis in spatial_axes]
    scales = np.broadcast_to([units.get_millimetres_per_unit(name) for name in unit_names], 3)
    space = header.get("space", "").lower().removesuffix("-time")
    affine[:3] *= (scales * _SIGNS_TO_RAS.get(space, _LPS))[:, None]
    return affine
