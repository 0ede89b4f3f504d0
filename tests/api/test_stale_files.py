"""Files that describe a previous scan never stay beside the image that replaces it."""

import json

import pytest
from support.scans import PATIENT_NAME, save_dicom, save_nifti, snapshot

import holdstill
from holdstill.errors import HoldstillError
from holdstill.io import read_scan, write_scan

WRITERS = {
    "correct": holdstill.correct,
    "simulate": holdstill.simulate,
    "write_scan": lambda source, output, **options: write_scan(
        read_scan(source), output, **options
    ),
}


@pytest.fixture
def previous_output(tmp_path):
    """An image with a sidecar that names its patient, and a motion trace."""
    source = save_nifti(tmp_path / "previous.nii", seed=1)
    (tmp_path / "previous.json").write_text(json.dumps({"PatientName": PATIENT_NAME}))
    holdstill.simulate(source, tmp_path / "out" / "scan.nii", seed=0)
    return tmp_path / "out" / "scan.nii"


@pytest.mark.parametrize("save_input", [save_nifti, save_dicom])
@pytest.mark.parametrize("name", WRITERS)
def test_overwriting_removes_the_sidecar_and_trace(tmp_path, previous_output, name, save_input):
    previous_files = snapshot(previous_output.parent)
    source = save_input(tmp_path / ("new.nii" if save_input is save_nifti else "new"))
    WRITERS[name](source, previous_output, overwrite=True)
    files = snapshot(previous_output.parent)
    assert not files.items() & previous_files.items()
    assert "scan.json" not in files


@pytest.mark.parametrize("name", WRITERS)
def test_an_orphaned_sidecar_is_neither_adopted_nor_deleted(tmp_path, name):
    (tmp_path / "scan.json").write_text(json.dumps({"PatientName": PATIENT_NAME}))
    source = save_nifti(tmp_path / "new.nii")
    expected = snapshot(tmp_path)
    with pytest.raises(HoldstillError, match=r"scan\.json: exists already"):
        WRITERS[name](source, tmp_path / "scan.nii")
    assert snapshot(tmp_path) == expected


@pytest.mark.parametrize("has_sidecar", [False, True])
def test_the_sidecar_of_another_image_is_not_taken_over(tmp_path, previous_output, has_sidecar):
    source = save_nifti(tmp_path / "new.nii")
    if has_sidecar:
        (tmp_path / "new.json").write_text('{"EchoTime": 0.003}')
    expected = snapshot(tmp_path)
    with pytest.raises(HoldstillError, match=r"would share scan\.json with scan\.nii,"):
        holdstill.correct(source, previous_output.with_suffix(".nii.gz"), overwrite=True)
    assert snapshot(tmp_path) == expected


def test_one_scan_can_be_written_with_both_suffixes(tmp_path, previous_output):
    output = previous_output.with_suffix(".nii.gz")
    holdstill.correct(tmp_path / "previous.nii", output, overwrite=True)
    assert read_scan(output).sidecar["PatientName"] == PATIENT_NAME


@pytest.mark.parametrize("content", ["", "[]"])
def test_redirected_json_output_is_not_a_sidecar(tmp_path, content):
    (tmp_path / "scan.json").write_text(content)
    holdstill.correct(save_nifti(tmp_path / "new.nii"), tmp_path / "scan.nii")
    assert (tmp_path / "scan.json").read_text() == content


def test_a_series_does_not_affect_the_sidecar_of_a_nifti_with_its_name(tmp_path, previous_output):
    holdstill.correct(save_dicom(tmp_path / "new"), previous_output.with_suffix(""), overwrite=True)
    assert read_scan(previous_output).sidecar["PatientName"] == PATIENT_NAME
