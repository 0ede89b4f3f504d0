"""No writer changes an input, or without `overwrite` a file that holdstill did not write."""

import errno
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from support.scans import phantom, save_dicom, save_nifti, save_pair, snapshot
from support.workflows import InProcess

import holdstill
from holdstill.api import demo
from holdstill.errors import HoldstillError
from holdstill.io import nifti, publishing, read_scan, write_scan
from holdstill.metrics.niqe import load_niqe, save_niqe
from holdstill.networks.folder import save_model
from holdstill.networks.moconet import MoCoNet
from holdstill.report.features import export_features
from holdstill.scan import Scan
from holdstill.training.checkpoints import Checkpoints, Record
from holdstill.training.output import check_folder, claim
from holdstill.workflows.batch import assess_batch, correct_batch
from holdstill.workflows.bids.levels import run_group, run_participants
from holdstill.workflows.tasks import Settings

USER_DATA = b'{"owner": "user"}'
ANATOMY = "sub-01/anat/sub-01_T1w.nii"


def write_nifti(inputs, output, overwrite):
    write_scan(read_scan(inputs / "scan.nii"), output, overwrite=overwrite)


def correct_nifti(inputs, output, overwrite):
    holdstill.correct(inputs / "scan.nii", output, overwrite=overwrite)


def correct_pair(inputs, output, overwrite):
    holdstill.correct(inputs / "pair.hdr", output, overwrite=overwrite)


def correct_dicom(inputs, output, overwrite):
    holdstill.correct(inputs / "series", output, overwrite=overwrite)


def write_report(inputs, output, overwrite):
    holdstill.correct(inputs / "scan.nii", report=output, overwrite=overwrite)


def simulate_nifti(inputs, output, overwrite):
    holdstill.simulate(inputs / "scan.nii", output, seed=0, overwrite=overwrite)


def write_features(inputs, output, overwrite):
    with patch.object(Figure, "savefig", lambda _, path, **options: path.write_bytes(b"PNG")):
        export_features(inputs / "scan.nii", output, model=inputs / "model", overwrite=overwrite)


def write_table(inputs, output, overwrite):
    assess_batch([inputs / "scan.nii"], Settings(overwrite=overwrite), InProcess(), table=output)


def run_batch(inputs, output, overwrite):
    scans = [inputs / "scan.nii", inputs / "series"]
    correct_batch(scans, output, Settings(overwrite=overwrite), InProcess(), reports=False)


def run_bids(inputs, output, overwrite):
    options = Settings(overwrite=overwrite)
    run_participants(inputs / "bids", output, options, InProcess(), raw=True, reports=False)
    run_group(inputs / "bids", output, overwrite=overwrite)


def write_model(inputs, output, overwrite):
    with claim(output, 0):
        save_model(MoCoNet(2), output, {})
        Checkpoints(output / "checkpoints").save(Record({}), {"weight": torch.zeros(1)})


def write_niqe(inputs, output, overwrite):
    save_niqe(load_niqe(), output)


@dataclass(frozen=True)
class Writer:
    write: object
    output_name: str
    files: tuple[str, ...]
    """The files that it writes or could affect, from the parent directory of the output."""


IMAGE_FILES = ("scan.nii", "scan.json", "scan_motion.tsv")
BIDS_FILES = (ANATOMY, "sub-01/anat/sub-01_T1w.json", "dataset_description.json", "README")
WRITERS = [
    Writer(write_nifti, "scan.nii", IMAGE_FILES),
    Writer(correct_nifti, "scan.nii", IMAGE_FILES),
    Writer(correct_pair, "pair.hdr", ("pair.hdr", "pair.img", "pair.json")),
    Writer(simulate_nifti, "scan.nii", IMAGE_FILES),
    Writer(correct_dicom, "series", ("series/00001.dcm", "series/.DS_Store", "series/a/notes")),
    Writer(write_report, "page.html", ("page.html",)),
    Writer(write_features, "maps.png", ("maps.png",)),
    Writer(write_table, "grades.tsv", ("grades.tsv",)),
    Writer(run_batch, "", (*IMAGE_FILES, "series/00001.dcm", "group.tsv", "group.html")),
    Writer(run_bids, "bids", tuple(f"bids/{name}" for name in (*BIDS_FILES, "group.tsv"))),
    Writer(
        write_model,
        "run",
        (
            "run/config.json",
            "run/weights.safetensors",
            "run/checkpoints/step-000000000.safetensors",
        ),
    ),
    Writer(write_niqe, "niqe", ("niqe/niqe.json",)),
]
ROUTES = ["{0}", "absent/../{0}", "inputs/../{0}", "link_to_{0}", "link_to_nested/../../{0}"]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A tree with `inputs/`, an empty `outputs/`, and links to directories in both."""
    root = tmp_path_factory.mktemp("template")
    inputs = root / "inputs"
    save_nifti(inputs / "scan.nii")
    (inputs / "scan.json").write_text('{"EchoTime": 0.003}')
    save_pair(inputs / "pair.hdr")
    save_dicom(inputs / "series")
    save_model(MoCoNet(2), inputs / "model", {})
    save_nifti(inputs / "bids" / ANATOMY)
    (inputs / "bids" / "dataset_description.json").write_text('{"Name": "Phantoms"}')
    (inputs / "bids" / "README").write_text("Phantoms.\n")
    (root / "outputs").mkdir()
    for name, target in (("inputs",) * 2, ("outputs",) * 2, ("nested", "inputs/series")):
        (root / f"link_to_{name}").symlink_to(target)
    return root


def create_user_file(path, kind, root):
    """Create `path` unless it exists. Return a function that says whether it is unchanged."""
    link_targets = {"link": root / "inputs" / "scan.nii", "dangling link": root / "nowhere"}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind in link_targets:
            path.symlink_to(link_targets[kind])
            return lambda: path.is_symlink() and path.readlink() == link_targets[kind]
        with path.open("xb") as file:
            file.write(USER_DATA)
    except FileExistsError:
        return lambda: True
    return lambda: path.read_bytes() == USER_DATA


def call_before_operation(monkeypatch, index, action):
    """Call `action` just before the `index`th flush, link or rename, counted from 0."""
    calls = []

    def wrap(function):
        def wrapped(*arguments, **options):
            calls.append(function)
            if len(calls) == index + 1:
                action()
            return function(*arguments, **options)

        return wrapped

    for name in ("fsync", "link", "rename", "replace"):
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.write.__name__)
@settings(max_examples=40)
@given(
    route=st.sampled_from(ROUTES),
    directory=st.sampled_from(["outputs", "outputs", "inputs"]),
    overwrite=st.sampled_from([False, False, True]),
    is_rerun=st.booleans(),
    kind=st.sampled_from(["file", "file", "link", "dangling link"]),
    operation_index=st.none() | st.integers(0, 6) | st.integers(0, 40),
    data=st.data(),
)
def test_inputs_and_user_files_are_kept(
    tmp_path_factory,
    template,
    writer,
    route,
    directory,
    overwrite,
    is_rerun,
    kind,
    operation_index,
    data,
):
    root = shutil.copytree(template, tmp_path_factory.mktemp("case") / "root", symlinks=True)
    inputs, output = root / "inputs", root / route.format(directory) / writer.output_name
    user_file = root / "outputs" / data.draw(st.sampled_from(writer.files))
    original_inputs, checks = snapshot(inputs), []

    def create_file():
        checks.append(create_user_file(user_file, kind, root))

    if is_rerun:
        writer.write(inputs, root / "outputs" / writer.output_name, False)
        user_file.unlink(missing_ok=True)
    with pytest.MonkeyPatch.context() as monkeypatch, suppress(HoldstillError):
        if operation_index is None:
            create_file()
        else:
            call_before_operation(monkeypatch, operation_index, create_file)
        writer.write(inputs, output, overwrite)

    assert original_inputs.items() <= snapshot(inputs).items()
    assert overwrite or all(is_unchanged() for is_unchanged in checks)
    assert not list(root.rglob("*.partial"))
    assert not (root / "absent").exists()
    assert not (root / "nowhere").exists()


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.write.__name__)
def test_a_file_created_just_before_any_operation_is_kept(tmp_path, template, writer):
    for operation_index in count():
        root, checks = tmp_path / str(operation_index), []

        def create_file(root=root, checks=checks):
            checks.append(create_user_file(root / writer.files[0], "file", root))

        with pytest.MonkeyPatch.context() as monkeypatch, suppress(HoldstillError):
            call_before_operation(monkeypatch, operation_index, create_file)
            writer.write(template / "inputs", root / writer.output_name, False)
        assert all(is_unchanged() for is_unchanged in checks)
        if not checks or (root / writer.files[0]).read_bytes() != USER_DATA:
            break  # The output was published before this operation.
    assert operation_index > 1


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.write.__name__)
def test_every_route_reaches_a_free_output(tmp_path, template, writer, route):
    root = shutil.copytree(template, tmp_path / "root", symlinks=True)
    writer.write(root / "inputs", root / route.format("outputs") / writer.output_name, False)
    assert (root / "outputs" / writer.files[0]).is_file()


def test_reported_paths_open_the_outputs(tmp_path):
    result = holdstill.correct(save_nifti(tmp_path / "a.nii"), tmp_path / "absent/../b.nii")
    assert result.files == [tmp_path / "b.nii"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["scan.nii", "series"])
def test_the_slower_of_two_overlapping_runs_fails(tmp_path, template, name, overwrite):
    source, output, expected = template / "inputs" / name, tmp_path / name, {}

    def run_other_process(step, fraction):
        if not expected:
            holdstill.simulate(source, output, seed=0)
            expected.update(snapshot(tmp_path))

    with pytest.raises(HoldstillError, match="by another process"):
        holdstill.correct(source, output, overwrite=overwrite, progress=run_other_process)
    assert snapshot(tmp_path) == expected


def test_a_failed_publication_restores_the_previous_outputs(tmp_path, template, monkeypatch):
    source, output = template / "inputs" / "scan.nii", tmp_path / "scan.nii"
    holdstill.simulate(source, output, seed=0)
    expected = snapshot(tmp_path)

    def fail_on_new_image(source, destination, rename=publishing._rename_exclusively):
        if destination == output and source.read_bytes() != expected["scan.nii"]:
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, destination)

    monkeypatch.setattr(publishing, "_rename_exclusively", fail_on_new_image)
    with pytest.raises(HoldstillError, match=r"scan\.nii: cannot be written: Input/output"):
        holdstill.correct(source, output, overwrite=True)
    assert snapshot(tmp_path) == expected


def test_a_file_system_without_hard_links_is_supported(tmp_path, template, monkeypatch):
    def refuse_link(source, destination, **options):
        if destination.name == "taken.nii":
            destination.write_bytes(USER_DATA)
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse_link)
    write_nifti(template / "inputs", tmp_path / "free.nii", False)
    with pytest.raises(HoldstillError, match="by another process"):
        write_nifti(template / "inputs", tmp_path / "taken.nii", False)
    np.testing.assert_array_equal(nib.load(tmp_path / "free.nii").dataobj, phantom())
    assert (tmp_path / "taken.nii").read_bytes() == USER_DATA


def test_a_link_that_is_redirected_during_the_work_has_no_effect(tmp_path, template):
    root = shutil.copytree(template, tmp_path / "root", symlinks=True)
    link, expected = root / "link_to_outputs", snapshot(root / "inputs")

    def redirect_link(step, fraction):
        link.unlink()
        link.symlink_to("inputs")

    source = root / "inputs" / "scan.nii"
    holdstill.correct(source, link / "scan.nii", overwrite=True, progress=redirect_link)
    assert snapshot(root / "inputs") == expected
    assert snapshot(root / "outputs").keys() == {"scan.nii", "scan.json"}


def test_a_directory_of_links_to_the_input_files_is_an_input(tmp_path):
    write_scan(read_scan(save_dicom(tmp_path / "original")), tmp_path / "derived")
    (tmp_path / "links").mkdir()
    for file in (tmp_path / "derived").iterdir():
        (tmp_path / "links" / file.name).symlink_to(file)
    with pytest.raises(HoldstillError, match="replace the input"):
        write_scan(read_scan(tmp_path / "links"), tmp_path / "links", overwrite=True)


def test_a_batch_does_not_replace_scans_in_a_subdirectory_of_its_input(tmp_path):
    save_nifti(tmp_path / "T1.nii")
    save_nifti(tmp_path / "rescan" / "T1.nii", seed=1)
    expected = snapshot(tmp_path)
    with pytest.raises(HoldstillError, match="would replace inputs"):
        correct_batch([tmp_path], tmp_path / "rescan", Settings(overwrite=True), InProcess())
    assert snapshot(tmp_path) == expected


@pytest.mark.parametrize("load", [str, read_scan, nib.load])
def test_a_sibling_is_an_input(tmp_path, load):
    first, second = (save_nifti(tmp_path / f"scan_e{echo}.nii") for echo in (1, 2))
    with pytest.raises(HoldstillError, match="replace the input"):
        holdstill.correct(first, second, siblings=iter([load(second)]), overwrite=True)


def test_features_do_not_replace_the_model(tmp_path, template):
    inputs = shutil.copytree(template / "inputs", tmp_path / "inputs")
    with pytest.raises(HoldstillError, match="replace the input"):
        write_features(inputs, inputs / "model" / "weights.safetensors", True)


def test_another_project_with_a_checkpoints_directory_is_not_a_training_run(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "config.json").write_bytes(USER_DATA)
    for path in (tmp_path, tmp_path / "absent" / ".."):
        with pytest.raises(HoldstillError, match="not a training run"):
            check_folder(path)


def test_a_new_training_run_does_not_replace_one_that_finished_meanwhile(tmp_path):
    write_model(None, tmp_path, False)
    with pytest.raises(HoldstillError, match="another run has trained"):
        write_model(None, tmp_path, False)


def test_pruning_keeps_a_renamed_copy_of_a_checkpoint(tmp_path):
    copy = tmp_path / "step-000000001-best.safetensors"
    copy.write_bytes(USER_DATA)
    checkpoints = Checkpoints(tmp_path)
    for step in range(2, 6):
        checkpoints.save(Record({}, step), {})
    assert len(list(tmp_path.iterdir())) == 3
    assert copy.read_bytes() == USER_DATA


@pytest.mark.parametrize("has_manifest", [True, False])
def test_the_demo_replaces_only_its_own_files(tmp_path, monkeypatch, has_manifest):
    head = read_scan(save_nifti(tmp_path / "head.nii", phantom((48, 56, 16))))
    monkeypatch.setattr(demo, "_still_head", lambda: nifti.converted(Scan("head", head.volumes)))
    output = tmp_path / "demo"

    def run_demo():
        return demo.run_demo(output, fast=True, overwrite=False, progress=lambda *_: None)

    run_demo()
    if not has_manifest:
        shutil.rmtree(output / ".holdstill-demo")
    assert run_demo().report == output / "report.html"
    if not has_manifest:
        shutil.rmtree(output / ".holdstill-demo")
    (output / "report.html").write_bytes(USER_DATA)
    with pytest.raises(HoldstillError, match=r"report\.html: .*--overwrite"):
        run_demo()
    assert (output / "report.html").read_bytes() == USER_DATA
