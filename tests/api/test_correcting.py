"""What surrounds the pipeline. A stand-in for it makes the right answer known."""

import json

import nibabel as nib
import numpy as np
import pytest
import torch
from support.scans import dicom_slices, phantom, save_dicom, save_nifti, snapshot

import holdstill
from holdstill.correction import pipeline
from holdstill.io import read_scan
from holdstill.io.traces import read_trace
from holdstill.results import Assessment, Decision, Motion, Outcome

POSES = np.arange(18 * 6, dtype=np.float32).reshape(18, 6) / 100
FIXED = Outcome(
    Assessment(4, "AP", 12.0, np.zeros(9, np.float32)),
    Assessment(2, "AP", 3.0, np.zeros(9, np.float32)),
    True,
    "Undid it.",
    Motion("AP", POSES),
    (Decision("inversion", (2, 8), True, "fits"),),
)
# The array's axes run to the back, to the top and to the left.
PSL = np.array([[0, 0, -3, 0], [-1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 1]], float)


@pytest.fixture
def calls(monkeypatch):
    """The stand-in brightens the rightmost plane by 10."""
    seen = []

    def correct(volume, spacing, model, *, axes, fast, shared, progress):
        assert volume.isfinite().all()
        seen.append((spacing, axes, fast))
        progress("Halfway", 0.5)
        brighter = volume.clone()
        brighter[-1] += 10
        return brighter, FIXED

    monkeypatch.setattr(pipeline, "correct", correct)
    return seen


def test_the_pipeline_sees_ras_and_the_result_goes_back_with_its_nans(tmp_path, calls):
    voxels = phantom()
    voxels[3, 4, 0], voxels[5, 5, 3] = np.nan, np.inf
    result = holdstill.correct(
        save_nifti(tmp_path / "in.nii", voxels, PSL), tmp_path / "out.nii.gz"
    )
    assert calls == [((3, 1, 2), ("LR", "AP", "SI"), False)]
    voxels[..., 0] += 10
    for image in (result.image, nib.load(tmp_path / "out.nii.gz")):
        np.testing.assert_array_equal(image.get_fdata(), voxels)
        np.testing.assert_array_equal(image.affine, PSL)
    assert (result.grade_before, result.grade_after, result.changed) == (4, 2, True)


def test_motion_decisions_and_provenance_are_written(tmp_path, calls):
    source = save_nifti(tmp_path / "in.nii")
    (tmp_path / "in.json").write_text('{"EchoTime": 0.003}')
    result = holdstill.correct(source, tmp_path / "out.nii", report=tmp_path / "report.html")

    (record,) = json.loads(json.dumps(result.records(), allow_nan=False))
    assert record["decisions"] == [
        {"stage": "inversion", "lines": [2, 8], "accepted": True, "reason": "fits"}
    ]
    assert "direction of time" in record["motion"]["caveat"]
    assert record["motion_file"] == str(tmp_path / "out_motion.tsv")
    np.testing.assert_allclose(read_trace(tmp_path / "out_motion.tsv").poses, POSES, rtol=1e-6)
    sidecar = json.loads((tmp_path / "out.json").read_text())
    assert (sidecar["EchoTime"], sidecar["MotionCorrection"]["GradeAfter"]) == (0.003, 2)
    assert "Undid it." in (tmp_path / "report.html").read_text(encoding="utf-8")
    written = ["out.nii", "out_motion.tsv", "out.json", "report.html"]
    assert result.files == [tmp_path / name for name in written]


def test_a_sidecar_that_input_and_output_share_is_not_touched(tmp_path, calls):
    (tmp_path / "scan.json").write_text('{"EchoTime": 0.003}')
    holdstill.correct(save_nifti(tmp_path / "scan.nii"), tmp_path / "scan.nii.gz", overwrite=True)
    assert (tmp_path / "scan.json").read_text() == '{"EchoTime": 0.003}'


@pytest.mark.parametrize("convert", [np.array, np.int16, torch.tensor])
def test_arrays_and_tensors_come_back_as_they_were_given(calls, convert):
    whole = phantom().round()
    given = convert(whole)
    image = holdstill.correct(given, voxel_size=(1, 2, 3), phase_axis="SI", fast=True).image
    assert calls == [((1, 2, 3), ("SI",), True)]
    assert (type(image), image.dtype) == (type(given), given.dtype)
    assert given.tolist() == whole.tolist()
    whole[-1] += 10
    assert image.tolist() == whole.tolist()


def test_a_nibabel_image_keeps_its_class_and_is_not_changed(calls):
    given = nib.MGHImage(phantom(), PSL)
    image = holdstill.correct(given).image
    assert isinstance(image, nib.MGHImage)
    assert (image.get_fdata() - given.get_fdata())[..., 0] == pytest.approx(10, abs=1e-3)


def test_volumes_go_one_at_a_time_and_an_empty_one_is_passed_by(calls):
    steps, series = [], np.stack([phantom(), 0 * phantom(), phantom(seed=1)], axis=-1)
    result = holdstill.correct(series, voxel_size=1, progress=lambda _, done: steps.append(done))
    assert (result.image - series).max(axis=(0, 1, 2)) == pytest.approx([10, 0, 10], abs=1e-3)
    assert steps == pytest.approx([1 / 6, 3 / 6])


def test_dicom_passes_its_axes_on_and_its_output_is_not_taken_again(tmp_path, calls):
    source = save_dicom(tmp_path / "in", dicom_slices(RescaleSlope=2.5, RescaleIntercept=0))
    holdstill.correct(source, tmp_path / "out")
    assert calls == [((1, 1.5, 2), ("AP", "SI"), False)]
    change = read_scan(tmp_path / "out").volumes[0].stored - read_scan(source).volumes[0].stored
    assert (change[0] == 4).all()
    assert not change[1:].any()
    with pytest.raises(holdstill.UnsuitableScanError, match="own output"):
        holdstill.correct(tmp_path / "out")


def test_an_unchanged_scan_comes_back_bit_for_bit_and_drops_a_stale_trace(tmp_path):
    voxels = phantom().astype(np.float64) * np.pi
    (tmp_path / "out_motion.tsv").write_text("of an earlier run")
    source = save_nifti(tmp_path / "in.nii", voxels)
    result = holdstill.correct(source, tmp_path / "out.nii", overwrite=True)
    assert "Too small" in result.summary
    assert nib.load(tmp_path / "out.nii").get_fdata().tobytes() == voxels.tobytes()
    assert snapshot(tmp_path).keys() == {"in.nii", "out.nii"}


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [
        (0 * phantom(), "every voxel is 0"),
        (np.nan * phantom(), "or NaN"),
        (2 * phantom() - 1000, "negative values"),
    ],
)
def test_volumes_without_an_mr_image_are_refused(tmp_path, voxels, cause):
    with pytest.raises(holdstill.HoldstillError, match=rf"in\.nii: .*{cause}"):
        holdstill.correct(save_nifti(tmp_path / "in.nii", voxels), tmp_path / "out.nii")
    assert snapshot(tmp_path).keys() == {"in.nii"}


def test_running_out_of_memory_names_the_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "correct", lambda *_, **__: torch.empty(1 << 60))
    with pytest.raises(holdstill.HoldstillError, match=r"in\.nii: .*too little memory"):
        holdstill.correct(save_nifti(tmp_path / "in.nii"))


@pytest.mark.parametrize("voxel_size", [None, 0, (1, 1), (1, 1, np.nan), np.inf])
def test_an_array_needs_a_voxel_size(voxel_size):
    with pytest.raises(holdstill.HoldstillError, match=r"voxel.size"):
        holdstill.correct(phantom(), voxel_size=voxel_size)
