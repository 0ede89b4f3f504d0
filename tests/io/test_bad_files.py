import gzip
import json
import re
import tracemalloc

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK
from support.scans import phantom, save_nifti, snapshot

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import read_scan, write_scan

NAMES = ["scan.nii", "scan.nii.gz", "scan.mgz", "scan.nrrd", "scan.mha"]


def save(path):
    if path.suffix == ".mgz":
        nib.save(nib.MGHImage(phantom(), np.eye(4)), path)
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(phantom()), path, True)
    return path


def refusal(path):
    with pytest.raises(HoldstillError, match=f"^{re.escape(str(path))}: ") as caught:
        read_scan(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("share", [0, 0.005, 0.5, 0.99])
def test_truncated_files(tmp_path, name, share):
    content = save(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * share)])
    assert re.search("truncated|empty|damaged", refusal(tmp_path / name).partition(": ")[2])


@pytest.mark.parametrize("name", NAMES[1:])
def test_one_flipped_bit_in_compressed_voxels(tmp_path, name):
    content = bytearray(save(tmp_path / name).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / name).write_bytes(content)
    assert "damaged" in refusal(tmp_path / name).partition(": ")[2]


def test_missing_and_foreign_files(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent.nii")
    assert "holds no anatomical MR scan" in refusal(tmp_path)
    for name in ("notes.txt", "notes.nii"):
        (tmp_path / name).write_text("shopping list\n" * 50)
        assert "is not a NIfTI" in refusal(tmp_path / name)


def test_a_huge_claim_is_refused_before_anything_is_allocated(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(64)))
    mgh = bytearray(nib.MGHImage(phantom(), np.eye(4)).to_bytes())
    mgh[4:16] = (2000).to_bytes(4, "big") * 3
    (tmp_path / "a.mgh").write_bytes(mgh)
    nrrd.write(str(tmp_path / "a.nrrd"), phantom((6, 18, 20)), {"spacings": [1, 1, 1]})
    for path in (tmp_path / "a.nrrd", save(tmp_path / "a.mha")):
        path.write_bytes(path.read_bytes().replace(b"6 18 20", b"2000 2000 2000"))

    tracemalloc.start()
    messages = [refusal(path) for path in tmp_path.iterdir()]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert all("claims 8,000,000,000 voxels; the limit is" in message for message in messages)
    assert peak < 1e7


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [
        (phantom()[..., :1], "one slice"),
        (phantom()[..., 0], "one slice"),
        (phantom().astype(np.complex64), "complex"),
    ],
)
def test_what_is_no_volume_of_magnitudes(tmp_path, voxels, cause):
    assert cause in refusal(save_nifti(tmp_path / "scan.nii", voxels))


@pytest.mark.parametrize(("kind", "length"), [("RGB-color", 3), ("complex", 2)])
def test_the_channels_of_a_nrrd_are_not_taken_for_volumes(tmp_path, kind, length):
    header = {"kinds": [kind, *["domain"] * 3], "spacings": [np.nan, 1, 1, 1]}
    nrrd.write(str(tmp_path / "scan.nrrd"), np.stack([phantom()] * length), header)
    assert "colour or complex" in refusal(tmp_path / "scan.nrrd")


@pytest.mark.parametrize(
    ("name", "sidecar", "cause"),
    [
        ("sub-1_task-rest_bold.nii", {}, "echo-planar"),
        ("sub-1_part-phase_T1w.nii", {}, "phase"),
        ("sub-1_T1map.nii", {}, "computed map"),
        ("brain_mask.nii", {}, "mask"),
        ("scan.nii", {"Modality": "CT"}, "not an MR"),
        ("scan.nii", {"ScanningSequence": "SE\\EP"}, "echo-planar"),
        ("scan.nii", {"ScanningSequence": "EP_GR"}, "echo-planar"),
    ],
)
def test_names_and_sidecars_rule_scans_out(tmp_path, name, sidecar, cause):
    path = save_nifti(tmp_path / name)
    path.with_suffix(".json").write_text(json.dumps(sidecar))
    with pytest.raises(UnsuitableScanError, match=cause):
        read_scan(path)


@pytest.mark.parametrize("beside", ["", "[]"])
def test_innocent_names_and_neighbours_do_not(tmp_path, beside):
    path = save_nifti(tmp_path / "mask_study_real_out_phase.nii")
    path.with_suffix(".json").write_text(beside)
    np.testing.assert_array_equal(read_scan(path).volumes[0].stored, phantom())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_sidecar_keeps_its_text(tmp_path, encoding):
    text = "Hôpital\tNord"  # Strict JSON would have the tab escaped.
    (tmp_path / "scan.json").write_text(f'{{"InstitutionName": "{text}"}}', encoding=encoding)
    assert read_scan(save_nifti(tmp_path / "scan.nii")).sidecar == {"InstitutionName": text}


def test_outputs_that_must_not_be_written(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "in.nii"))
    save_nifti(tmp_path / "taken.nii")
    (tmp_path / "link.nii").symlink_to(tmp_path / "in.nii")
    before = snapshot(tmp_path)
    for name, overwrite, cause in [
        ("taken.nii", False, "exists already"),
        ("in.nii", True, "replace the input"),
        ("link.nii", True, "replace the input"),
        ("in.nii/out.nii", True, "not a writable directory"),
        ("out.mgz", True, "end the name with .nii.gz or .nii"),
    ]:
        with pytest.raises(HoldstillError, match=cause):
            write_scan(scan, tmp_path / name, overwrite=overwrite)
    assert snapshot(tmp_path) == before
