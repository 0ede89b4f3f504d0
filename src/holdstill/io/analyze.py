"""Pairs of `.hdr` and `.img` files, with an Analyze 7.5 or a NIfTI header."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import nibabel as nib
from nibabel.arrayproxy import ArrayProxy
from nibabel.nifti1 import Nifti1PairHeader

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import arrays, limits, names, nifti
from holdstill.io.suitability import check_suitability
from holdstill.scan import Scan

_MATLAB_HEADER_BYTES = 128
_NIFTI_1_MAGICS = (b"ni1", b"n+1")


def read(path: Path, sidecar: Mapping[str, Any], *, force: bool) -> Scan:
    header, extensions = _read_header_file(path)
    mark_fields = nifti.parse_mark(header)
    is_own_output = mark_fields["mark"] is not None
    check_suitability(sidecar, file_name=path.name, is_own_output=is_own_output, force=force)
    limits.check_layout(header.get_data_shape(), header.get_data_dtype())
    data_path = find_data_path(path)
    if not isinstance(header, nib.Nifti1Header) and (matrix_path := find_matrix_path(path)):
        header, extensions = _convert_spm_header(path, data_path, matrix_path), b""

    # Voxels can start with the gzip magic number, so only a name with .gz is decompressed.
    is_gzipped = data_path.suffix.lower() == ".gz"
    with arrays.open_to_read(data_path) if is_gzipped else data_path.open("rb") as stream:
        stream.seek(max(header.get_data_offset(), 0))
        volumes = nifti.read_volumes(stream, header, sidecar)
    header.set_data_offset(0)
    origin = nifti.NiftiOrigin(header, extensions, names.PAIR)
    return Scan(str(path), volumes, origin, sidecar=sidecar, **mark_fields)


def find_data_path(header_path: Path) -> Path:
    if data_path := names.find_counterpart(header_path, ".hdr", ".img"):
        return data_path
    raise HoldstillError(f"its data file {names.stem_of(header_path.name)}.img is missing")


def find_matrix_path(header_path: Path) -> Path | None:
    """Return the MATLAB file in which SPM stores the affine of an Analyze image, if any."""
    matrix_path = names.find_counterpart(header_path, ".hdr", ".mat")
    if matrix_path is None:
        return None
    # FSL uses the same suffix for registration matrices, which are text.
    with arrays.open_to_read(matrix_path) as stream:
        return matrix_path if b"\0" in stream.read(_MATLAB_HEADER_BYTES) else None


def _read_header_file(path: Path) -> tuple[nib.AnalyzeHeader, bytes]:
    """Return the header at `path`, and the bytes that follow it."""
    with arrays.open_to_read(path) as stream:
        content = stream.read(limits.MAX_HEADER_BYTES)
    if content and nifti.get_header_size(content) is None:
        raise UnsuitableScanError("is not an Analyze or NIfTI header")
    header: nib.AnalyzeHeader = nifti.read_header(BytesIO(content))
    if header.sizeof_hdr == nib.AnalyzeHeader.sizeof_hdr and header["magic"] not in _NIFTI_1_MAGICS:
        header = nib.Spm2AnalyzeHeader(header.binaryblock, check=False)
    return header, content[header.sizeof_hdr :]


def _convert_spm_header(path: Path, data_path: Path, matrix_path: Path) -> nib.Nifti1Header:
    """Return a NIfTI header that includes the affine in `matrix_path`."""
    file_names = {"header": str(path), "image": str(data_path), "mat": str(matrix_path)}
    image = nib.Spm2AnalyzeImage.from_file_map(nib.Spm2AnalyzeImage.make_file_map(file_names))
    proxy = image.dataobj
    assert isinstance(proxy, ArrayProxy)
    header = Nifti1PairHeader(endianness=image.header.endianness)
    header.set_data_dtype(image.get_data_dtype())
    header.set_data_shape(image.shape)
    header.set_data_offset(proxy.offset)
    header.set_slope_inter(proxy.slope, proxy.inter)
    header.set_qform(image.affine, "aligned")
    header.set_sform(image.affine, "aligned")
    header["descrip"] = image.header["descrip"]
    return header
