import shutil

import numpy as np
import pytest
import torch
from support.scans import dicom_slices, phantom, save_nifti

from holdstill.errors import HoldstillError
from holdstill.metrics.niqe import load_niqe
from holdstill.results import Assessment
from holdstill.training import domains
from holdstill.training.niqe import refit_niqe
from holdstill.training.run import train
from holdstill.training.scans import hold_out, read_folder

CPU = torch.device("cpu")
VOXELS = phantom((32, 32, 8))


def people(scans):
    return {scan.subject for scan in scans}


def test_scans_of_one_person_stay_on_one_side_of_the_split(tmp_path):
    names = ["sub-01/ses-1/a", "sub-01/ses-2/b", "case7_T1w", "case7_FLAIR", "p2/T1", "p2/t2"]
    for name in names:
        save_nifti(tmp_path / f"{name}.nii", VOXELS)
    for series in "ab":
        (tmp_path / series).mkdir()
        for index, dataset in enumerate(dicom_slices(VOXELS, PatientID="4711")):
            dataset.save_as(tmp_path / series / f"{index}.dcm", enforce_file_format=True)
    scans = read_folder(tmp_path, pytest.fail)
    assert people(scans) == {"sub-01", "case7", "p2", "4711"}
    for seed in range(4):
        kept, unseen = hold_out(scans, seed, tmp_path)
        assert (len(kept), len(unseen)) == (6, 2)
        assert people(kept).isdisjoint(people(unseen))


def test_unreadable_scans_are_named_and_passed_over(tmp_path):
    good = save_nifti(tmp_path / "good.nii", VOXELS)
    (tmp_path / "cut.nii").write_bytes(good.read_bytes()[:900])
    save_nifti(tmp_path / "empty.nii", 0 * VOXELS)
    save_nifti(tmp_path / "small.nii")
    notes = []
    assert people(read_folder(tmp_path, notes.append)) == {"good"}
    for name, note in zip(("cut", "empty", "small"), notes, strict=True):
        assert note.startswith(f"Skipped {tmp_path / name}.nii: ")


def test_an_empty_folder_and_a_single_person_are_refused_before_anything_is_written(tiny, tmp_path):
    options = tiny(clean=tmp_path / "scans")
    options.clean.mkdir()
    with pytest.raises(HoldstillError, match="holds no MR scan"):
        train(options)
    save_nifti(options.clean / "one.nii", VOXELS)
    with pytest.raises(HoldstillError, match="at least two people"):
        train(options)
    assert not options.output.exists()


def test_nobody_is_in_both_domains(tiny, folders, tmp_path):
    copy = shutil.copytree(folders / "clean", tmp_path / "copy")
    clean, corrupted = domains.read_domains(tiny("drcyclegan", corrupted=copy), CPU, print)
    assert people(clean).isdisjoint(people(corrupted))
    assert (len(clean), len(corrupted)) == (2, 1)


def test_a_mixed_folder_is_sorted_by_grade_and_laid_along_the_damaged_axis(
    tiny, folders, monkeypatch
):
    grades = iter([1, 4, 2, 1, 3, *[1] * 5])
    monkeypatch.setattr(
        domains, "assess", lambda *_, axes: Assessment(next(grades), "LR", 0, np.zeros(16))
    )
    options = tiny("drcyclegan", clean=folders, corrupted=None, phase_axis=None)
    clean, corrupted = domains.read_domains(options, CPU, print)
    assert (people(clean), people(corrupted)) == ({"sub-0", "sub-3"}, {"sub-1", "sub-4"})
    assert {scan.phase_axes for scan in clean + corrupted} == {("LR",)}
    with pytest.raises(HoldstillError, match="a mixed folder needs"):
        domains.read_domains(options, CPU, print)


def test_niqe_is_refitted_once_into_a_folder(tmp_path):
    save_nifti(tmp_path / "scans" / "a.nii", phantom((96, 96, 24)))
    assert refit_niqe(tmp_path / "scans", tmp_path / "niqe") == 1
    assert not torch.equal(load_niqe(tmp_path / "niqe").mean, load_niqe().mean)
    with pytest.raises(HoldstillError, match="already"):
        refit_niqe(tmp_path / "scans", tmp_path / "niqe")
