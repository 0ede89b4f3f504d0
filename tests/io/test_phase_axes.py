import json

import nibabel as nib
import numpy as np
import pytest
from support.scans import AXIAL, SAGITTAL, dicom_slices, phantom, save_dicom

from holdstill.io import read_scan, write_scan


@pytest.mark.parametrize(
    ("orientation", "acquisition", "direction", "axes"),
    [
        (AXIAL, "2D", "ROW", ("LR",)),
        (AXIAL, "3D", "COL", ("AP", "SI")),
        (SAGITTAL, "3D", "ROW", ("AP", "LR")),
        (SAGITTAL, "2D", "COL", ("SI",)),
        (SAGITTAL, "2D", None, ("AP", "SI")),
        (SAGITTAL, "3D", None, ("LR", "AP", "SI")),
    ],
)
def test_dicom_rules_out_the_readout_axis(tmp_path, orientation, acquisition, direction, axes):
    slices = dicom_slices(
        orientation=orientation,
        MRAcquisitionType=acquisition,
        InPlanePhaseEncodingDirection=direction,
    )
    assert read_scan(save_dicom(tmp_path, slices)).volumes[0].phase_axes == axes


def test_a_2d_series_keeps_its_phase_axis_as_nifti(tmp_path):
    scan = read_scan(save_dicom(tmp_path / "in", dicom_slices(MRAcquisitionType="2D")))
    write_scan(scan, tmp_path / "out.nii")
    assert nib.load(tmp_path / "out.nii").header.get_dim_info() == (0, 1, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("spacing", "sidecar", "axes"),
    [
        ((1, 1, 1), {}, ("LR", "AP", "SI")),
        ((1, 1, 5), {}, ("LR", "SI")),
        ((1, 1, 5), {"MRAcquisitionType": "2D", "PhaseEncodingDirection": "j-"}, ("AP",)),
        ((1, 1, 2), {"MRAcquisitionType": "3D", "PhaseEncodingAxis": "i"}, ("LR", "AP", "SI")),
        (
            (1, 1, 1),
            {"InPlanePhaseEncodingDirectionDICOM": "ROW", "ImageOrientationPatientDICOM": SAGITTAL},
            ("AP", "LR"),
        ),
    ],
)
def test_dim_info_counts_only_where_it_cannot_be_stale(tmp_path, spacing, sidecar, axes, encoding):
    image = nib.Nifti1Image(phantom(), np.diag([*spacing, 1]))
    image.header.set_dim_info(freq=1, phase=0, slice=2)
    nib.save(image, tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_text(json.dumps(sidecar), encoding=encoding)
    assert read_scan(tmp_path / "scan.nii").volumes[0].phase_axes == axes
