import csv
import json
import random
import shutil
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pytest
from support.commands import HOLDSTILL, holdstill, wait_until
from support.scans import dicom_slices, phantom, save_dicom, save_nifti, snapshot
from support.workflows import InProcess

from holdstill.errors import HoldstillError
from holdstill.io import read_scan
from holdstill.io.manifest import FORMAT_VERSION, Manifest
from holdstill.networks.folder import model_folder
from holdstill.workflows import worker
from holdstill.workflows.batch import Runner, assess_batch, correct_batch
from holdstill.workflows.tasks import Settings


def run(inputs, output, reports=False, **options):
    results = correct_batch(inputs, output, Settings(**options), InProcess(), reports=reports)
    return {result.task.name: "reused" if result.reused else result.status for result in results}


def read_table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.fixture
def pair(tmp_path):
    """Two scans, corrected once."""
    save_nifti(tmp_path / "in" / "a.nii")
    save_dicom(tmp_path / "in" / "b")
    inputs, output = [tmp_path / "in"], tmp_path / "out"
    assert run(inputs, output) == {"a.nii": "unchanged", "b": "unchanged"}
    return inputs, output


def test_a_mixed_tree_is_mirrored_and_a_bad_scan_stops_nothing(tmp_path):
    source = tmp_path / "in"
    save_nifti(source / "one" / "T1.nii.gz")
    (source / "one" / "broken.nii").write_bytes(b"x" * 400)
    (source / "one" / "notes.txt").write_text("no scan")
    save_dicom(source / "two" / "t1")
    save_dicom(source / "flat", dicom_slices(SeriesDescription="../../evil"), prefix="a")
    save_dicom(source / "flat", dicom_slices(SeriesDescription="localizer"), prefix="b")
    before = snapshot(source)

    done = holdstill("correct", source, "-o", tmp_path / "out", "--jobs", 2, "--json", status=1)
    records = json.loads(done.stdout)
    assert sorted(one["status"] for one in records) == ["failed", "skipped", *["unchanged"] * 3]
    assert "holdstill: one/broken.nii: is not a NIfTI file\n" in done.stderr
    assert done.stderr.endswith("1 failed, 1 skipped, 3 unchanged\n")
    written = snapshot(tmp_path / "out")
    assert {"one/T1.nii.gz", "two/t1/00006.dcm", "reports/two/t1.html"} <= written.keys()
    assert len(list(tmp_path.glob("out/flat/series-0004-*/*.dcm"))) == 6
    assert len(read_table(tmp_path / "out" / "group.tsv")) == 5
    assert snapshot(source) == before


def test_a_rerun_redoes_only_what_changed(pair, tmp_path):
    inputs, output = pair
    (tmp_path / "in" / "a.nii").touch()
    assert run(inputs, output) == {"a.nii": "reused", "b": "reused"}

    save_nifti(tmp_path / "in" / "a.nii", seed=5)
    assert run(inputs, output) == {"a.nii": "unchanged", "b": "reused"}
    np.testing.assert_array_equal(nib.load(output / "a.nii").dataobj, phantom(seed=5))

    shutil.rmtree(output / "b")
    assert run(inputs, output) == {"a.nii": "reused", "b": "unchanged"}
    assert set(run(inputs, output, fast=True).values()) == {"unchanged"}
    assert set(run(inputs, output, fast=True, reports=True).values()) == {"unchanged"}


def test_a_model_counts_by_its_content(pair, tmp_path):
    model = shutil.copytree(model_folder("default"), tmp_path / "model")
    assert set(run(*pair, model=str(model)).values()) == {"reused"}
    with (model / "config.json").open("a") as config:
        config.write("\n")
    assert set(run(*pair, model=str(model)).values()) == {"unchanged"}


def test_a_study_that_was_moved_elsewhere_is_still_finished(pair, tmp_path):
    inputs, output = pair
    moved = [inputs[0].rename(tmp_path / "in2")], output.rename(tmp_path / "out2")
    assert set(run(*moved).values()) == {"reused"}


def test_files_that_are_not_the_batch_s_own_are_kept(pair, tmp_path):
    inputs, output = pair
    save_nifti(output / "a.nii", seed=8)  # Edited.
    save_nifti(output / "c.nii", seed=9)  # Someone else's.
    save_nifti(tmp_path / "in" / "c.nii")
    kept = {name: (output / name).read_bytes() for name in ("a.nii", "c.nii")}
    for _ in range(2):
        assert run(inputs, output) == {"a.nii": "failed", "b": "reused", "c.nii": "failed"}
    assert {name: (output / name).read_bytes() for name in kept} == kept
    assert set(run(inputs, output, overwrite=True).values()) == {"unchanged"}

    save_nifti(tmp_path / "another" / "a.nii", seed=3)
    assert run([tmp_path / "another"], output) == {"a.nii": "failed"}


def test_several_inputs_keep_apart_and_a_missing_one_fails_alone(tmp_path):
    inputs = [save_nifti(tmp_path / name) for name in ("x/T1.nii", "y/T1.nii", "y/T1.nii.gz")]
    statuses = run([*inputs, inputs[0], tmp_path / "z.nii"], tmp_path / "out")
    assert statuses == {
        **dict.fromkeys(["x/T1.nii", "y/T1.nii", "y/T1.nii.gz"], "unchanged"),
        "z.nii": "failed",
    }


def test_a_sidecar_keeps_its_name_beside_the_series_that_it_was_converted_from(tmp_path):
    save_dicom(tmp_path / "in" / "T1")
    save_nifti(tmp_path / "in" / "T1.nii.gz")
    (tmp_path / "in" / "T1.json").write_text('{"EchoTime": 0.003}')
    run([tmp_path / "in"], tmp_path / "out")
    assert read_scan(tmp_path / "out" / "T1.nii.gz").sidecar["EchoTime"] == 0.003


def test_a_series_whose_folder_is_named_like_a_file_stays_a_series(tmp_path):
    save_dicom(tmp_path / "in" / "T1.dcm")
    assert run([tmp_path / "in"], tmp_path / "out") == {"T1.dcm": "unchanged"}
    assert len(read_scan(tmp_path / "out" / "T1.dcm").files) == 6


def test_looking_at_the_outputs_in_a_file_manager_does_not_edit_them(pair):
    inputs, output = pair
    for name in ("b/.DS_Store", "b/._00001.dcm", "b/Thumbs.db", ".holdstill/._entry.json"):
        (output / name).write_bytes(b"\0\5\26\7")
    assert set(run(inputs, output).values()) == {"reused"}
    assert set(run(inputs, output, fast=True).values()) == {"unchanged"}
    assert len(Manifest(output / ".holdstill").read_entries()) == 4


def test_a_folder_that_cannot_be_listed_fails_alone(tmp_path, monkeypatch):
    locked = save_nifti(tmp_path / "in" / "locked" / "a.nii").parent
    save_nifti(tmp_path / "in" / "open" / "a.nii")

    def iterdir(folder, real=Path.iterdir):
        if folder == locked:
            raise PermissionError
        return real(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert run([tmp_path / "in"], tmp_path / "out") == {
        "locked": "failed",
        "open/a.nii": "unchanged",
    }


def test_an_output_inside_the_input_is_not_read_and_inputs_are_not_replaced(tmp_path):
    save_nifti(tmp_path / "a.nii")
    run([tmp_path], tmp_path / "out")
    assert run([tmp_path], tmp_path / "out") == {"a.nii": "reused"}
    inputs = [tmp_path / "a.nii", save_nifti(tmp_path / "b.nii")]
    for given in ([tmp_path], inputs):
        with pytest.raises(HoldstillError, match=r"is the input directory|would replace inputs"):
            run(given, tmp_path, overwrite=True)


def test_a_manifest_from_a_newer_version_is_not_misread(pair):
    for path in (pair[1] / ".holdstill").glob("*.json"):
        content = json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}
        path.write_text(json.dumps(content))
    with pytest.raises(HoldstillError, match=f"format version {FORMAT_VERSION + 1}"):
        run(*pair)


def test_assessing_writes_a_table_and_pages_and_resumes(tmp_path, monkeypatch):
    save_nifti(tmp_path / "in" / "a.nii", phantom((48, 48, 12)))
    places = {"table": tmp_path / "grades.tsv", "page": tmp_path / "grades.html"}
    assess_batch([tmp_path / "in"], Settings(), InProcess(), **places)
    (row,) = read_table(places["table"])
    assert (row["scan"], row["status"]) == ("a.nii", "assessed")
    assert (tmp_path / "grades_reports" / "a.nii.html").exists()
    monkeypatch.delattr(worker, "assess")
    assess_batch([tmp_path / "in"], Settings(), InProcess(), **places)
    assert read_table(places["table"]) == [row]


def test_a_worker_that_dies_is_replaced(tmp_path):
    for index in range(4):
        save_nifti(tmp_path / "in" / f"{index}.nii")
    killed = []

    def kill_the_worker(result):
        if not killed:
            children = psutil.Process().children()
            killed.extend(one for one in children if "spawn_main" in " ".join(one.cmdline()))
            killed[0].kill()

    runner = Runner(on_result=kill_the_worker)
    results = correct_batch([tmp_path / "in"], tmp_path / "out", Settings(), runner, reports=False)
    assert [result.status for result in results] == ["unchanged"] * 4


def test_two_hundred_scans_survive_five_kills(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    good = {f"{index:03d}.nii.gz": index for index in range(200) if index % 10 > 1}
    for name, seed in good.items():
        save_nifti(source / name, seed=seed)
    for index in range(0, 200, 10):
        (source / f"{index:03d}.nii.gz").write_bytes((source / "002.nii.gz").read_bytes()[:900])
        save_dicom(source / f"{index + 1:03d}")
    command = ["correct", source, "-o", output, "--jobs", "2", "--no-reports"]

    def check_what_is_there():
        for path in output.glob("*.nii.gz"):
            np.testing.assert_array_equal(nib.load(path).dataobj, phantom(seed=good[path.name]))
        assert all(len(list(series.iterdir())) == 6 for series in output.glob("[0-9][0-9]1"))

    for moment in sorted(random.Random(0).sample(range(5, 110), 5)):
        process = psutil.Popen([*HOLDSTILL, *command], stderr=subprocess.DEVNULL)
        wait_until(lambda moment=moment: len(list(output.glob("[0-9]*"))) >= moment)
        workers = process.children()
        process.kill()
        assert process.wait() < 0
        for one in workers:
            wait_until(lambda one=one: has_ended(one))
        check_what_is_there()

    done = holdstill(*command, status=1)
    assert "20 failed, 180 unchanged" in done.stderr
    check_what_is_there()
    series = {f"{index + 1:03d}" for index in range(0, 200, 10)}
    expected = {*good, *series, "group.html", "group.tsv", ".holdstill"}
    assert {path.name for path in output.iterdir()} == expected
    assert not list(output.rglob("*.partial"))
    assert len({row["scan"] for row in read_table(output / "group.tsv")}) == 200


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
