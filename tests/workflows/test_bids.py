import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import nibabel as nib
import numpy as np
import pytest
from support.commands import HOLDSTILL, holdstill
from support.scans import phantom, save_nifti, snapshot
from support.workflows import InProcess

from holdstill.errors import HoldstillError
from holdstill.workflows.batch import assess_batch
from holdstill.workflows.bids import dataset, description
from holdstill.workflows.bids.levels import run_group, run_participants
from holdstill.workflows.tasks import Settings

ANATOMY = [
    "sub-01/ses-a/anat/sub-01_ses-a_run-1_T1w.nii.gz",
    "sub-01/ses-a/anat/sub-01_ses-a_run-2_T1w.nii.gz",
    "sub-01/ses-b/anat/sub-01_ses-b_acq-fast_FLAIR.nii",
    "sub-02/ses-a/anat/sub-02_ses-a_part-mag_T1w.nii.gz",
    "sub-03/ses-a/anat/sub-03_ses-a_echo-1_MEGRE.nii.gz",
]
PHASE = "sub-02/ses-a/anat/sub-02_ses-a_part-phase_T1w.nii.gz"
BOLD = "sub-01/ses-a/func/sub-01_ses-a_task-rest_bold.nii.gz"
SIDECARS = {
    "dataset_description.json": {"Name": "Phantoms", "BIDSVersion": "1.10.0", "License": "CC0"},
    "T1w.json": {"EchoTime": 0.003, "FlipAngle": 9},
    "MEGRE.json": {"EchoTime": 0.01},
    "task-rest_bold.json": {"TaskName": "rest", "RepetitionTime": 1},
    "sub-01/sub-01_T1w.json": {"FlipAngle": 8},
    "sub-01/ses-a/anat/sub-01_ses-a_run-2_T1w.json": {"FlipAngle": 7, "SkullStripped": True},
    "sub-02/ses-a/anat/sub-02_ses-a_part-phase_T1w.json": {"Units": "rad"},
}


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "study"
    for name in (*ANATOMY, PHASE):
        save_nifti(root / name)
    (root / BOLD).parent.mkdir()
    bold = nib.Nifti1Image(np.stack([phantom()] * 3, axis=-1), np.eye(4))
    bold.header.set_xyzt_units("mm", "sec")
    nib.save(bold, root / BOLD)
    for name, content in SIDECARS.items():
        (root / name).write_text(json.dumps(content))
    (root / "README").write_text("Phantoms for tests.\n")
    (root / "participants.tsv").write_text("participant_id\nsub-01\nsub-02\nsub-03\n")
    return root


def validation_errors(root):
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    validator = shutil.which("bids-validator-deno", path=folders)
    if not validator:
        pytest.skip("bids-validator-deno is not installed")
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    done = subprocess.run([validator, root, "--json"], capture_output=True, env=environment)
    issues = json.loads(done.stdout)["issues"]["issues"]
    return [issue for issue in issues if issue["severity"] == "error"]


def test_parallel_participants_make_one_valid_derivative(source):
    output, before = source / "derivatives" / "holdstill", snapshot(source)
    runs = [
        subprocess.Popen([*HOLDSTILL, "bids", source, output, "participant", *selection])
        for selection in (["--participant-label", "01"], ["--participant_label", "sub-02", "03"])
    ]
    assert [run.wait() for run in runs] == [0, 0]
    holdstill("bids", source, output, "group")
    assert before.items() <= snapshot(source).items()

    with (output / "group.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert [(row["participant_id"], row["session_id"], row["status"]) for row in rows] == [
        *[("sub-01", "ses-a", "unchanged")] * 2,
        ("sub-01", "ses-b", "unchanged"),
        ("sub-02", "ses-a", "unchanged"),
        ("sub-02", "ses-a", "skipped"),
        ("sub-03", "ses-a", "unchanged"),
    ]
    fields = json.loads((output / "dataset_description.json").read_text())
    assert fields["GeneratedBy"][0]["Name"] == "holdstill"
    assert (output / fields["DatasetLinks"]["raw"]).resolve() == source
    assert validation_errors(output) == []

    layout = pytest.importorskip("bids").BIDSLayout(source, derivatives=output)
    found = layout.get(scope="holdstill", desc="holdstill", extension=[".nii", ".nii.gz"])
    assert len(found) == len(ANATOMY)
    facts = [file.get_metadata() for file in found if file.entities["suffix"] == "T1w"]
    assert [(one["EchoTime"], one["FlipAngle"], one["SkullStripped"]) for one in facts] == [
        (0.003, 8, False),
        (0.003, 7, True),
        (0.003, 9, False),
    ]
    assert facts[0]["Sources"] == [f"bids:raw:{ANATOMY[0]}"]


def test_the_raw_layout_is_a_complete_valid_data_set(source, tmp_path):
    output = tmp_path / "complete"
    for _ in range(2):
        results = run_participants(source, output, Settings(), InProcess(), raw=True)
    assert [result.reused for result in results if result.succeeded] == [True] * len(ANATOMY)
    assert snapshot(source).keys() <= snapshot(output).keys()
    assert (output / BOLD).samefile(source / BOLD)
    assert (output / PHASE).read_bytes() == (source / PHASE).read_bytes()
    assert not (output / "participants.tsv").samefile(source / "participants.tsv")
    assert nib.load(output / ANATOMY[0]).header["descrip"] == b"holdstill unchanged"
    assert validation_errors(output) == []


def test_a_scan_that_failed_is_absent_from_the_raw_layout(source, tmp_path):
    (source / ANATOMY[0]).write_bytes(b"")
    run_participants(source, tmp_path / "out", Settings(), InProcess(), raw=True, reports=False)
    assert not (tmp_path / "out" / ANATOMY[0]).exists()
    assert run_group(source, tmp_path / "out")[0].status == "failed"


def test_a_changed_inherited_sidecar_is_noticed(source, tmp_path):
    def reused():
        results = run_participants(source, tmp_path / "out", Settings(), InProcess(), reports=False)
        return [result.reused for result in results if result.succeeded]

    reused()
    (source / "MEGRE.json").write_text('{"EchoTime": 0.02}')
    assert reused() == [True, True, True, True, False]


def test_what_would_spoil_a_data_set_is_refused(source, tmp_path):
    other = shutil.copytree(source, tmp_path / "other")
    run_participants(source, tmp_path / "out", Settings(), InProcess(), labels=["03"])
    before = snapshot(tmp_path)
    for output, options, cause in [
        (source, {}, "among the input's files"),
        (other, {}, "holdstill did not make"),
        (tmp_path / "out", {"raw": True}, "the other layout"),
        (tmp_path / "new", {"labels": ["../other"]}, "has no participant"),
    ]:
        with pytest.raises(HoldstillError, match=cause):
            run_participants(source, output, Settings(overwrite=True), InProcess(), **options)
    assert snapshot(tmp_path) == before


def write_raw_layout(source, output, **options):
    results = run_participants(
        source, output, Settings(), InProcess(), raw=True, reports=False, **options
    )
    return {result.task.name: result.status for result in results}


def test_a_sidecar_that_runs_share_is_merged_into_the_raw_layout(source, tmp_path):
    anat, output = source / "sub-02/ses-a/anat", tmp_path / "out"
    (anat / "sub-02_ses-a_part-phase_T1w.json").unlink()
    (anat / "sub-02_ses-a_T1w.json").write_text('{"Units": "rad", "FlipAngle": 5}')
    (source / "sub-01/ses-a/anat/sub-01_ses-a_run-2_T1w.json").rename(
        source / "sub-01/ses-a/anat/sub-01_ses-a_T1w.json"
    )
    assert validation_errors(source) == []
    assert write_raw_layout(source, output) == write_raw_layout(source, output)
    assert validation_errors(output) == []
    sidecars = sorted(output.glob("sub-0[12]/ses-a/anat/*.json"))
    assert [json.loads(path.read_text())["FlipAngle"] for path in sidecars] == [7, 7, 5, 5]


def test_the_raw_layout_has_no_reference_to_a_failed_scan_until_it_succeeds(source, tmp_path):
    failing = [source / name for name in (ANATOMY[0], ANATOMY[2], ANATOMY[4])]
    for session in source.glob("sub-*/ses-*"):
        files = [file.relative_to(session).as_posix() for file in session.glob("*/*.nii*")]
        table = session / f"{session.parent.name}_{session.name}_scans.tsv"
        table.write_text("\n".join(["filename", *files, ""]))
    field_map = source / "sub-01/ses-a/fmap/sub-01_ses-a_TB1map.json"
    save_nifti(field_map.with_suffix(".nii"))
    targets = [f"bids::{ANATOMY[0]}", ANATOMY[2].removeprefix("sub-01/"), f"bids::{BOLD}"]
    field_map.write_text(json.dumps({"IntendedFor": targets}))
    assert validation_errors(source) == []

    output, originals = tmp_path / "out", [file.read_bytes() for file in failing]
    for file in failing:
        file.write_bytes(b"damaged")
    assert list(write_raw_layout(source, output).values()).count("failed") == 3
    assert validation_errors(output) == []
    copy = json.loads((output / field_map.relative_to(source)).read_text())
    assert copy == {"IntendedFor": targets[2:]}

    for file, content in zip(failing, originals, strict=True):
        file.write_bytes(content)
    assert "failed" not in write_raw_layout(source, output).values()
    restored = {name: data for name, data in snapshot(source).items() if "/anat/" not in name}
    del restored["dataset_description.json"]
    assert restored.items() <= snapshot(output).items()


def test_the_raw_layout_is_valid_after_each_participant(source, tmp_path):
    for label in ("03", "01"):
        write_raw_layout(source, tmp_path / "out", labels=[label])
        assert validation_errors(tmp_path / "out") == []


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("overwrite", [False, True])
def test_misnamed_and_duplicate_images_are_listed(source, tmp_path, raw, overwrite):
    duplicate = save_nifti(source / ANATOMY[0].removesuffix(".gz"))
    save_nifti(duplicate.with_name("T1.nii"))
    duplicate.with_name("sub-01_ses-a_T2w.mgz").write_bytes(b"")
    output = tmp_path / "out"
    run_participants(source, output, Settings(overwrite=overwrite), InProcess(), raw=raw)
    problems = {
        Path(result.task.name).name: (result.status, result.records[0]["summary"])
        for result in run_group(source, output, labels=["01"])
        if not result.succeeded
    }
    both = f"has both {duplicate.name} and {duplicate.name}.gz"
    for name in (duplicate.name, f"{duplicate.name}.gz"):
        assert problems[name][0] == "failed"
        assert both in problems.pop(name)[1]
    assert problems.keys() == {"T1.nii", "sub-01_ses-a_T2w.mgz"}
    assert all("is not a BIDS image" in summary for _, summary in problems.values())
    assert not list(output.rglob("*run-1*"))


@pytest.mark.parametrize("reports", [False, True])
def test_the_group_page_has_pictures_only_with_reports(source, tmp_path, reports):
    output = tmp_path / "out"
    run_participants(source, output, Settings(), InProcess(), labels=["03"], reports=reports)
    run_group(source, output)
    assert (output / "group.html").read_text().count("data:image") == reports
    assert not any(tmp_path.name.encode() in data for data in snapshot(output).values())

    run_participants(source, output, Settings(), InProcess(), labels=["02"], reports=False)
    assert (output / "group.html").exists()
    save_nifti(source / ANATOMY[4], seed=1)
    run_participants(source, output, Settings(), InProcess(), labels=["03"], reports=False)
    assert not [*output.glob("group.*"), *output.rglob("*.html")]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_batch_reads_only_the_raw_scans_of_a_data_set(source, tmp_path, is_nested):
    copies = [source / name / ANATOMY[0] for name in ("derivatives/other", "sourcedata")]
    for copy in copies:
        save_nifti(copy)
    root, notices = tmp_path if is_nested else source, []
    results = assess_batch([root], Settings(), InProcess(), notify=notices.append)
    expected = {source / name for name in (*ANATOMY, PHASE, BOLD)}
    assert {result.task.scan.location for result in results} == expected
    assert [Path(notice.partition(": ")[0]).name for notice in notices] == [
        "derivatives",
        "sourcedata",
    ]
    (result,) = assess_batch([source / "derivatives"], Settings(), InProcess())
    assert result.task.scan.location == copies[0]


def test_listing_a_data_set_is_linear(tmp_path, monkeypatch):
    entry_counts = []

    def count_entries(path, scandir=os.scandir):
        with scandir(path) as entries:
            entry_counts[-1] += len(list(entries))
        return scandir(path)

    for subject_count in (10, 100):
        root = tmp_path / str(subject_count)
        for index in range(subject_count):
            (root / f"sub-{index}/anat").mkdir(parents=True)
            (root / f"sub-{index}/anat/sub-{index}_T1w.nii").touch()
        (root / dataset.DESCRIPTION).touch()
        entry_counts.append(0)
        with monkeypatch.context() as context:
            context.setattr(os, "scandir", count_entries)
            assert (
                len(dataset.find_anatomy(root, dataset.find_participants(root, [])))
                == subject_count
            )
    assert 0 < entry_counts[1] <= 10 * entry_counts[0]


def test_a_source_on_another_drive_is_linked_without_its_path(monkeypatch):
    monkeypatch.setattr(description, "read_json_object", lambda path: {})
    source, output = PureWindowsPath("C:/Users/doe/study"), PureWindowsPath("D:/results/holdstill")
    fields = description._description(source, output, raw=False)
    assert fields["DatasetLinks"] == {"raw": "sourcedata/raw"}


def test_the_raw_layout_copies_where_links_are_not_allowed(source, tmp_path, monkeypatch):
    def refuse_link(*arguments, **options):
        raise PermissionError

    for name in ("link", "symlink"):
        monkeypatch.setattr(os, name, refuse_link)
    write_raw_layout(source, tmp_path / "out", labels=["01"])
    assert (tmp_path / "out" / BOLD).read_bytes() == (source / BOLD).read_bytes()
