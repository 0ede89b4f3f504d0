"""ITK's MetaImage as one file (.mha), or as a header (.mhd) and a data file."""

import math
import os
import zlib
from dataclasses import dataclass
from io import BufferedIOBase, BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import arrays, limits, marks, names, units
from holdstill.io.data_files import resolve_data_path
from holdstill.scan import Scan, Volume

_MARK_KEY = "Derivation"
_LAST_KEY = "ElementDataFile"
_LOCAL = "LOCAL"
_DATA_AT_END = -1
_ZLIB_OR_GZIP_WBITS = zlib.MAX_WBITS | 32
_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


@dataclass(frozen=True)
class MetaImageOrigin:
    header: dict[str, str]
    format: str = names.METAIMAGE

    def write(self, scan: Scan, path: Path, name: str) -> None:
        with path.open("wb") as file:
            file.writelines(self._encode(scan, _LOCAL))

    def write_pair(self, scan: Scan, header_path: Path, data_path: Path, data_name: str) -> None:
        # The prefix keeps a name that starts with LIST from being parsed as that keyword.
        header, voxels = self._encode(scan, "./" + os.fsencode(data_name).decode("latin-1"))
        header_path.write_bytes(header)
        data_path.write_bytes(voxels)

    def _encode(self, scan: Scan, data_file: str) -> tuple[bytes, bytes]:
        """Return the header and the voxel data."""
        omitted_keys = (_LAST_KEY, "HeaderSize")
        header = {key: value for key, value in self.header.items() if key not in omitted_keys}
        voxels = b"".join(arrays.bytes_of(volume) for volume in scan.volumes)
        if _get_flag(header, "CompressedData"):
            voxels = zlib.compress(voxels, level=1)
            header["CompressedDataSize"] = str(len(voxels))
        if scan.mark:
            header[_MARK_KEY] = marks.prepend_mark(scan, header.get(_MARK_KEY, ""))
        header[_LAST_KEY] = data_file
        text = "".join(f"{key} = {value}\n" for key, value in header.items())
        return text.encode("latin-1"), voxels


def read(path: Path) -> Scan:
    with path.open("rb") as file:
        header = read_header(file)
        header_size = file.tell()
    data_path = _find_data_path(path, header)
    if not _get_flag(header, "BinaryData", default=True):
        raise HoldstillError("has its voxels as text (BinaryData is false); save it as binary")
    if header.get("ElementNumberOfChannels", "1") != "1":
        raise UnsuitableScanError("holds colour or vector values, not a magnitude MR image")
    is_big_endian = _get_flag(header, "BinaryDataByteOrderMSB", "ElementByteOrderMSB")
    dtype = np.dtype((">" if is_big_endian else "<") + _TYPES[header["ElementType"]])
    shape = [int(length) for length in header["DimSize"].split()]
    limits.check_layout(shape, dtype)
    affine = _affine(header, len(shape))
    limits.check_affine(affine)

    byte_count = math.prod(shape) * dtype.itemsize
    is_compressed = _get_flag(header, "CompressedData")
    data_offset = int(header.get("HeaderSize", 0))
    with (data_path or path).open("rb") as file:
        if data_offset == _DATA_AT_END and not is_compressed:
            data_offset = file.seek(0, os.SEEK_END) - byte_count
        file.seek(max(data_offset, 0 if data_path else header_size))
        stream: BufferedIOBase = file
        if is_compressed:
            # One byte more than is needed makes zlib verify its checksum.
            decompressor = zlib.decompressobj(_ZLIB_OR_GZIP_WBITS)
            stream = BytesIO(decompressor.decompress(file.read(), byte_count + 1))
        stored = arrays.read_array(stream, shape, dtype)
    volumes = arrays.split_volumes(Volume(stored, affine))
    mark_fields = marks.parse_mark(header.get(_MARK_KEY, ""))
    return Scan(str(path), volumes, MetaImageOrigin(header), **mark_fields)


def find_data_path(path: Path) -> Path | None:
    with path.open("rb") as file:
        return _find_data_path(path, read_header(file))


def _find_data_path(path: Path, header: dict[str, str]) -> Path | None:
    data_file = header[_LAST_KEY]
    return (
        None
        if data_file.upper() == _LOCAL
        else resolve_data_path(path, data_file.encode("latin-1"))
    )


def read_header(file: BufferedIOBase) -> dict[str, str]:
    """The fields as Latin-1, which gives the bytes of any encoding back."""
    fields: dict[bytes, bytes] = {}
    key = b""
    while key != _LAST_KEY.encode():
        line = file.readline(max(0, limits.MAX_TEXT_HEADER_BYTES - file.tell()))
        name, equals, value = line.partition(b"=")
        if equals:
            key = name.strip()
            fields[key] = value
        elif line and key:
            fields[key] += line  # ITK writes a comment's line breaks as they are.
        else:
            raise HoldstillError("is not a MetaImage file, or is truncated inside its header")
    return {key.decode("latin-1"): value.strip().decode("latin-1") for key, value in fields.items()}


def _get_flag(header: dict[str, str], *keys: str, default: bool = False) -> bool:
    """Return the Boolean field with one of the synonymous `keys`. MetaIO tests one character."""
    values = [header[key] for key in keys if key in header]
    return any(value.startswith(("T", "t", "1")) for value in values) if values else default


def _affine(header: dict[str, str], dimensions: int) -> NDArray[np.float64]:
    def numbers(default: NDArray[np.float64], *synonyms: str) -> NDArray[np.float64]:
        given = (np.array(header[key].split(), float) for key in synonyms if key in header)
        return next(given, default).reshape(default.shape)

    directions = numbers(np.eye(dimensions), "TransformMatrix", "Rotation", "Orientation")
    spacing = numbers(np.ones(dimensions), "ElementSpacing", "ElementSize")
    affine = np.eye(4)
    affine[:3, :3] = directions[:3, :3].T * spacing[:3]
    affine[:3, 3] = numbers(np.zeros(dimensions), "Offset", "Position", "Origin")[:3]
    affine[:3] *= units.get_millimetres_per_unit(header.get("DistanceUnits", ""))
    return arrays.LPS_TO_RAS @ affine
