"""How large a scan is, from its header alone."""

import nibabel as nib
import numpy as np

from holdstill.io import limits, metaimage, names, nifti, nrrd
from holdstill.io.arrays import open_to_read
from holdstill.io.dicom.files import read_first_header, tolerant
from holdstill.io.dicom.frames import frame_count
from holdstill.io.scan_files import ScanFiles


def claimed_shape(scan: ScanFiles) -> tuple[int, ...]:
    """The lengths of the scan's axes; empty if reading will refuse it anyway."""
    try:
        scan.check_readable()
        shape = tuple(int(length) for length in _read_shape(scan))
        limits.check_layout(shape, np.dtype(float))
    except Exception:
        return ()
    return shape


def _read_shape(scan: ScanFiles) -> tuple[int | str, ...]:
    if scan.format == names.DICOM:
        with tolerant():
            first = read_first_header(scan)
            instance_count = len(scan.archive_indices or scan.images)
            return first.Rows, first.Columns, frame_count(first) * instance_count
    with open_to_read(scan.images[0]) as stream:
        if scan.format in names.NIFTI_FORMATS:
            return tuple(nifti.read_header(stream).get_data_shape())
        if scan.format == names.MGH:
            block = stream.read(nib.freesurfer.mghformat.header_dtype.itemsize)
            return tuple(nib.freesurfer.mghformat.MGHHeader(block)["dims"])
        if scan.format == names.NRRD:
            return tuple(sorted(nrrd.read_header(stream)["sizes"], reverse=True))
        return tuple(metaimage.read_header(stream)["DimSize"].split())
