import json

import nibabel as nib
import numpy as np
import pytest
import torch
from support import heads
from support.scans import dicom_slices, phantom, save_dicom, save_nifti
from support.workflows import InProcess

from holdstill.io import find_scans
from holdstill.io.acquisitions import MAX_SIBLING_COUNT, find_siblings
from holdstill.io.traces import read_trace
from holdstill.physics.simulation import simulate
from holdstill.workflows.batch import correct_batch
from holdstill.workflows.tasks import Settings


def test_scans_are_grouped_by_their_names_and_times(tmp_path):
    for name in ("a_echo-1_MEGRE", "a_echo-2_MEGRE", "b_echo-1_MEGRE", "c_e1", "c_e2", "plain"):
        save_nifti(tmp_path / f"{name}.nii")
    for name, time in (("water", "10:20:30.1"), ("fat", "10:20:30.2"), ("later", "10:21:30.1")):
        save_nifti(tmp_path / f"{name}.nii")
        (tmp_path / f"{name}.json").write_text(json.dumps({"AcquisitionTime": time}))
    (tmp_path / "plain.json").write_text("{damaged")
    for name, study, time in (("in", 1, "0910"), ("opp", 1, "0910"), ("other", 2, "0910")):
        slices = dicom_slices(StudyInstanceUID=f"1.2.{study}", AcquisitionTime=time)
        save_dicom(tmp_path / name, slices)
    groups = {
        " ".join(sorted(one.location.stem for one in (scan, *others)))
        for scan, others in find_siblings(find_scans(tmp_path)).items()
        if others
    }
    assert groups == {"a_echo-1_MEGRE a_echo-2_MEGRE", "c_e1 c_e2", "fat water", "in opp"}


def save_with_sidecar(path, voxels=None, **fields):
    save_nifti(path, voxels)
    path.with_suffix(".json").write_text(json.dumps({"AcquisitionTime": "12:00:00"} | fields))


@pytest.mark.parametrize("scan_count", [10, 100])
def test_an_anonymised_time_groups_nothing(tmp_path, scan_count):
    for index in range(scan_count):
        save_with_sidecar(tmp_path / f"{index}.nii")
    for name in ("water", "fat"):
        save_with_sidecar(tmp_path / f"{name}.nii", phantom((20, 18, 7)))
    grouped = {
        scan.location.stem for scan, others in find_siblings(find_scans(tmp_path)).items() if others
    }
    assert grouped == {"water", "fat"}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("sub-{}_T1w", lambda index: {}),
        ("{}", lambda index: {"PatientID": index}),
        ("{}", lambda index: {"AcquisitionTime": "00:00:00.000000"}),
    ],
)
def test_different_people_are_not_grouped(tmp_path, name, fields):
    for index in range(2):
        save_with_sidecar(tmp_path / f"{name.format(index)}.nii", **fields(index))
    assert list(find_siblings(find_scans(tmp_path)).values()) == [(), ()]


@pytest.mark.parametrize("name", ["scan_e{}", "scan{}"])
def test_a_long_echo_train_shares_its_first_echoes(tmp_path, name):
    paths = [tmp_path / f"{name.format(echo)}.nii" for echo in range(1, 41)]
    for echo, path in enumerate(paths, 1):
        save_with_sidecar(path, EchoTime=0.002 * echo)
    for scan, others in find_siblings(find_scans(tmp_path)).items():
        expected = set(paths[:MAX_SIBLING_COUNT]) - {scan.location}
        assert {other.location for other in others} == expected


def test_echoes_in_separate_files_share_one_motion(tmp_path):
    still, spacing = heads.head(), (2.0, 1.75, 2.0)
    trace = np.zeros((still.shape[1], 6))
    trace[len(trace) // 2 + 12 :] = 2.0, -2.5, 1.5, 3.0, -2.0, 2.5
    tissues, cases = (0.5 * still * (1.2 - 0.6 * still), still), []
    for echo, tissue in enumerate(tissues, 1):
        cases.append(simulate(tissue, spacing, motion=trace, phase_axis="AP", noise=0.003, seed=0))
        voxels = cases[-1].moved.numpy()
        save_nifti(tmp_path / "in" / f"t_e{echo}.nii", voxels, np.diag([*spacing, 1]))
    (tmp_path / "in" / "t_e3.nii").write_text("damaged")

    output = tmp_path / "out"
    results = correct_batch([tmp_path / "in"], output, Settings("AP"), InProcess(), reports=False)
    assert [result.status for result in results] == ["corrected", "corrected", "failed"]
    traces = [read_trace(result.task.outputs.trace).poses for result in results[:2]]
    np.testing.assert_array_equal(*traces)

    def ratio_error(dim, bright):
        return (dim / bright - cases[0].still / cases[1].still)[still > 0.4].abs().mean()

    images = (torch.tensor(nib.load(output / f"t_e{echo}.nii").get_fdata()) for echo in (1, 2))
    assert ratio_error(*images) < 0.7 * ratio_error(cases[0].moved, cases[1].moved)
