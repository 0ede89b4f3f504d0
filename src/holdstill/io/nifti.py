"""NIfTI-1 and NIfTI-2. The header and its extensions are written back byte for byte."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from holdstill.errors import HoldstillError
from holdstill.io import arrays, limits, marks, names, phase_axes
from holdstill.io.suitability import check_suitability
from holdstill.results import AXES
from holdstill.scan import Scan, Volume

_MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}
_MILLIMETRES_PER_ANALYZE_UNIT = {b"um": 0.001, b"cm": 10.0}
_EXTENSION_FLAG_BYTES = 4
_DATA_ALIGNMENT_BYTES = 16
# nibabel reports each harmless header fault that it mends; serious ones still raise.
_UNHEARD = logging.Logger("nibabel", logging.CRITICAL)


@dataclass(frozen=True)
class NiftiOrigin:
    header: nib.AnalyzeHeader
    """A NIfTI header, except in an Analyze pair."""
    extensions: bytes
    """The bytes between the header and the voxels, or the end of a pair's header file."""
    format: str = names.NIFTI

    def write(self, scan: Scan, path: Path, name: str) -> None:
        with arrays.open_to_write(path, name) as stream:
            self._write_to(stream, scan)

    def write_pair(self, scan: Scan, header_path: Path, data_path: Path, data_name: str) -> None:
        with arrays.open_to_write(header_path, data_name) as stream:
            stream.write(self._encode_header(scan))
        with arrays.open_to_write(data_path, data_name) as stream:
            stream.writelines(map(arrays.bytes_of, scan.volumes))

    def as_image(self, scan: Scan) -> nib.Nifti1Image:
        stream = BytesIO()
        self._write_to(stream, scan)
        kind = nib.Nifti2Image if isinstance(self.header, nib.Nifti2Header) else nib.Nifti1Image
        return kind.from_stream(stream)

    def _write_to(self, stream: BufferedIOBase, scan: Scan) -> None:
        stream.write(self._encode_header(scan))
        stream.writelines(map(arrays.bytes_of, scan.volumes))

    def _encode_header(self, scan: Scan) -> bytes:
        header = self.header.copy()
        set_mark(header, scan)
        return bytes(header.binaryblock) + self.extensions


def read(path: Path, sidecar: Mapping[str, Any], *, force: bool) -> Scan:
    with arrays.open_to_read(path) as stream:
        header = read_header(stream)
        mark_fields = parse_mark(header)
        is_own_output = mark_fields["mark"] is not None
        check_suitability(sidecar, file_name=path.name, is_own_output=is_own_output, force=force)
        # An offset of 0 is a common error for "directly after the header".
        gap = max(header.get_data_offset() - header.sizeof_hdr, _EXTENSION_FLAG_BYTES)
        if gap > limits.MAX_HEADER_BYTES:
            raise HoldstillError(f"the header claims {gap:,} bytes of extensions")
        extensions = stream.read(gap)
        volumes = read_volumes(stream, header, sidecar)
    header.set_data_offset(header.sizeof_hdr + gap)
    return Scan(str(path), volumes, NiftiOrigin(header, extensions), sidecar=sidecar, **mark_fields)


def read_volumes(
    stream: BufferedIOBase, header: nib.AnalyzeHeader, sidecar: Mapping[str, Any]
) -> tuple[Volume, ...]:
    """Read the voxels at the current position of `stream`, as `header` describes them."""
    header = header.copy()
    header.check_fix(logger=_UNHEARD)
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    limits.check_layout(shape, dtype)
    affine, dim_info = header.get_best_affine(), (None, None, None)
    if isinstance(header, nib.Nifti1Header):
        affine[:3] *= millimetres_per_unit(header)
        dim_info = header.get_dim_info()
    else:
        unit = bytes(header["vox_units"].item()).split(b"\0")[0]
        affine[:3] *= _MILLIMETRES_PER_ANALYZE_UNIT.get(unit.strip(b" ."), 1.0)
    limits.check_affine(affine)
    stored = arrays.read_array(stream, shape, dtype)
    stream.read(limits.MAX_HEADER_BYTES)  # gzip verifies its checksum at the end of the stream.
    slope, intercept = header.get_slope_inter()
    axes = phase_axes.from_nifti(affine, dim_info, sidecar)
    volume = Volume(stored, affine, slope or 1.0, intercept or 0.0, phase_axes=axes)
    return arrays.split_volumes(volume)


def converted(scan: Scan) -> Scan:
    """Any scan as a NIfTI one, 4D where it has several volumes."""
    if isinstance(scan.origin, NiftiOrigin):
        if scan.origin.format == names.NIFTI:
            return scan
        if isinstance(scan.origin.header, nib.Nifti1Header):
            origin = _create_single_file_origin(scan.origin.header, scan.origin.extensions)
            return replace(scan, origin=origin)
    first, *others = (volume for volume in scan.volumes if not volume.unsuitable)
    if not all(map(first.shares_grid_with, others)):
        raise HoldstillError(
            f"{scan.name}: its volumes have different grids, so one NIfTI file cannot contain "
            "them; write DICOM instead"
        )
    volumes = tuple(map(Volume.without_padding, filter(first.shares_grid_with, scan.volumes)))

    slopes = np.unique(np.hstack([volume.slope for volume in volumes]))
    intercepts = np.unique(np.hstack([volume.intercept for volume in volumes]))
    scaling = slopes[0], intercepts[0]
    if slopes.size > 1 or intercepts.size > 1 or len({v.stored.dtype for v in volumes}) > 1:
        scaling = 1.0, 0.0
        volumes = tuple(
            Volume((v.stored * v.slope + v.intercept).astype(np.float32), v.affine) for v in volumes
        )

    dtype = volumes[0].stored.dtype
    header = nib.Nifti1Header(endianness=dtype.str[0].replace("|", "<"))
    header.set_data_dtype(dtype)
    header.set_data_shape(first.stored.shape + ((len(volumes),) if len(volumes) > 1 else ()))
    header.set_slope_inter(*scaling)
    header.set_qform(first.affine, "scanner")
    header.set_sform(first.affine, "scanner")
    header.set_xyzt_units("mm")
    if scan.origin and scan.origin.format == names.DICOM and len(first.phase_axes) == 1:
        in_plane = nib.io_orientation(first.affine)[:, 0].tolist()
        phase = in_plane.index(AXES.index(first.phase_axes[0]))
        header.set_dim_info(freq=1 - phase, phase=phase, slice=2)
    return replace(scan, volumes=volumes, origin=_create_single_file_origin(header, b""))


def _create_single_file_origin(header: nib.Nifti1Header, extensions: bytes) -> NiftiOrigin:
    header = header.copy()
    extensions = extensions.ljust(_EXTENSION_FLAG_BYTES, b"\0")
    extensions += bytes(-(header.sizeof_hdr + len(extensions)) % _DATA_ALIGNMENT_BYTES)
    header["magic"] = header.single_magic
    header.set_data_offset(header.sizeof_hdr + len(extensions))
    return NiftiOrigin(header, extensions)


def as_image(scan: Scan) -> nib.Nifti1Image:
    scan = converted(scan)
    assert isinstance(scan.origin, NiftiOrigin)
    return scan.origin.as_image(scan)


def millimetres_per_unit(header: nib.Nifti1Header) -> float:
    return _MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)


def parse_mark(header: nib.AnalyzeHeader) -> marks.MarkFields:
    return marks.parse_mark(_description(header))


def set_mark(header: nib.AnalyzeHeader, scan: Scan) -> None:
    if scan.mark:
        header["descrip"] = marks.prepend_mark(scan, _description(header)).encode("latin-1")[:79]


def _description(header: nib.AnalyzeHeader) -> str:
    return bytes(header["descrip"].item()).split(b"\0")[0].decode("latin-1")


def get_header_size(content: bytes) -> int | None:
    """Return `sizeof_hdr` at the start of `content`, or None if it is not a valid size."""
    size = min(int.from_bytes(content[:4], "little"), int.from_bytes(content[:4], "big"))
    return size if size in (nib.Nifti1Header.sizeof_hdr, nib.Nifti2Header.sizeof_hdr) else None


def read_header(stream: BufferedIOBase) -> nib.Nifti1Header:
    start = stream.read(4)
    size = get_header_size(start)
    if size is None:
        raise HoldstillError("is not a NIfTI file" if start else "is empty")
    block = start + stream.read(size - 4)
    if len(block) < size:
        raise HoldstillError("truncated inside its header")
    if size == nib.Nifti2Header.sizeof_hdr:
        return nib.Nifti2Header(block, check=False)
    return nib.Nifti1Header(block, check=False)
