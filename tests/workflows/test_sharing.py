"""A batch's outputs contain no unrequested picture, no local path and no stale result."""

import json
import shutil
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from support.scans import PATIENT_NAME, dicom_slices, phantom, save_dicom, save_nifti, snapshot
from support.workflows import InProcess

from holdstill.io import publishing
from holdstill.io.manifest import Manifest
from holdstill.io.paths import make_relative_path, make_shareable_path
from holdstill.io.redaction import redact_records
from holdstill.report.group import Member, group_page
from holdstill.workflows.batch import assess_batch, correct_batch
from holdstill.workflows.selection import name_locations
from holdstill.workflows.tasks import Settings

PRIVATE_NAME = "Jane Doe 1970"
PICTURE = b"data:image"


@pytest.fixture
def study(tmp_path):
    """Two good scans, and two whose error messages quote an absolute path."""
    directory = tmp_path / PRIVATE_NAME / "study"
    save_nifti(directory / "a.nii", phantom((48, 48, 12)))
    (directory / "a.json").write_text(json.dumps({"PatientName": PATIENT_NAME}))
    save_dicom(directory / "b", dicom_slices(phantom((48, 48, 12))))
    save_nifti(directory / "bad_sidecar.nii")
    (directory / "bad_sidecar.json").write_text("{")
    (directory / "unfetched.nii").symlink_to(tmp_path / PRIVATE_NAME / "absent.nii")
    return directory


def find_files_with(directory, content):
    return {name for name, data in snapshot(directory).items() if content in data}


def check_no_local_paths(directory, tmp_path):
    for text in (tmp_path.name, PRIVATE_NAME):
        assert not find_files_with(directory, text.encode())


def run_batch(study, output, *, reports=True, page=None, **options):
    settings = Settings(**options)
    results = correct_batch([study], output, settings, InProcess(), reports=reports, page=page)
    return {result.task.name: "reused" if result.reused else result.status for result in results}


def convert_to_version_1(manifest, study, *, is_interrupted=False):
    """Store the entries as holdstill 0.1.0 did, with outputs that are null while written."""
    for path in manifest.glob("*.json"):
        entry = json.loads(path.read_text())
        del entry["pending"], entry["is_summary"]
        source = str(study / entry["name"])
        entry |= {"format_version": 1, "source": entry["source"] and source}
        if entry["result"]:
            entry["result"]["thumbnail"] = "data:image/jpeg;base64,AAAA"
            for record in entry["result"]["records"]:
                record |= {"input": source, "output": str(manifest.parent / entry["name"])}
                if record["status"] == "failed":
                    record["summary"] = f"{source}: not valid"
        if is_interrupted:
            entry |= {"settings": None, "outputs": dict.fromkeys(entry["outputs"])}
        path.write_text(json.dumps(entry))


@pytest.mark.parametrize("has_page", [False, True])
def test_a_table_s_directory_has_no_picture_or_local_path(study, tmp_path, has_page):
    page = tmp_path / "internal" / "grades.html" if has_page else None
    for _ in range(2):
        assess_batch([study], Settings(), InProcess(), table=tmp_path / "share/g.tsv", page=page)
        assert not find_files_with(tmp_path / "share", PICTURE)
        check_no_local_paths(tmp_path / "share", tmp_path)
        assert not page or page.read_bytes().count(PICTURE) == 2


@pytest.mark.parametrize(
    ("reports", "page_name", "expected"),
    [
        (False, None, set()),
        (False, "page.html", {"page.html"}),
        (True, None, {"group.html", "reports/a.nii.html", "reports/b.html"}),
    ],
)
def test_pictures_are_only_in_requested_pages(study, tmp_path, reports, page_name, expected):
    output = tmp_path / "out"
    save_nifti(study / "taken.nii")
    save_nifti(output / "taken.nii")
    for status in ("unchanged", "reused"):
        statuses = run_batch(study, output, reports=reports, page=page_name and output / page_name)
        assert (statuses["b"], statuses["taken.nii"]) == (status, "failed")
        assert find_files_with(output, PICTURE) == expected
        check_no_local_paths(output, tmp_path)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_replaced_scan_leaves_no_sidecar_report_or_page(study, tmp_path, overwrite):
    output = tmp_path / "out"
    shutil.rmtree(study / "b")
    run_batch(study, output, page=output / "first.html")
    (study / "a.json").unlink()
    save_nifti(study / "a.nii", seed=1)
    assert run_batch(study, output, reports=False, overwrite=overwrite)["a.nii"] == "unchanged"
    visible = {name for name in snapshot(output) if not name.startswith(".")}
    assert visible == {"a.nii", "group.html", "group.tsv"}
    assert run_batch(study, output)["a.nii"] == "unchanged"
    assert (output / "reports" / "a.nii.html").exists()


def test_a_scan_that_is_too_small_does_not_inherit_the_previous_grade(study, tmp_path):
    def get_status():
        results = assess_batch([study / "a.nii"], Settings(), InProcess(), table=tmp_path / "g.tsv")
        return results[0].status

    assert get_status() == "assessed"
    save_nifti(study / "a.nii", phantom((8, 8, 2)))
    assert [get_status(), get_status()] == ["skipped"] * 2


def test_pages_with_other_names_are_kept_until_a_scan_changes(study, tmp_path):
    def list_pages_after_assessing(name):
        paths = {"table": tmp_path / "out/g.tsv", "page": tmp_path / f"out/{name}.html"}
        assess_batch([study / "a.nii"], Settings(), InProcess(), **paths)
        return find_files_with(tmp_path / "out", PICTURE)

    first_pages = list_pages_after_assessing("first")
    second_pages = {"second.html", "second_reports/a.nii.html"}
    assert list_pages_after_assessing("second") == first_pages | second_pages
    save_nifti(study / "a.nii", phantom((48, 48, 12), seed=1))
    assert list_pages_after_assessing("second") == second_pages


def test_an_edited_report_is_not_removed_as_stale(study, tmp_path):
    run_batch(study, tmp_path / "out")
    (tmp_path / "out" / "reports" / "b.html").write_text("notes")
    assert run_batch(study, tmp_path / "out", reports=False, fast=True)["b"] == "failed"
    assert (tmp_path / "out" / "reports" / "b.html").read_text() == "notes"


def test_a_version_1_manifest_is_reused_and_redacted(study, tmp_path):
    output = tmp_path / "out"
    run_batch(study, output, reports=False)
    table = (output / "group.tsv").read_text()
    convert_to_version_1(output / ".holdstill", study)
    shutil.move(study / "bad_sidecar.nii", tmp_path)  # Its entry is migrated all the same.
    statuses = run_batch(study, output, reports=False)
    assert (statuses["a.nii"], statuses["b"]) == ("reused", "reused")
    assert set((output / "group.tsv").read_text().splitlines()) < set(table.splitlines())
    assert not find_files_with(output, PICTURE)
    check_no_local_paths(output, tmp_path)

    save_nifti(tmp_path / "other" / "a.nii", seed=1)
    assert run_batch(tmp_path / "other", output) == {"a.nii": "failed"}
    save_nifti(study / "a.nii", seed=1)
    assert run_batch(study, output)["a.nii"] == "unchanged"


def test_an_interrupted_version_1_run_resumes_and_keeps_user_files(study, tmp_path):
    output = tmp_path / "out"
    save_nifti(study / "c.nii")
    run_batch(study, output)
    convert_to_version_1(output / ".holdstill", study, is_interrupted=True)
    expected = save_nifti(output / "c.nii", seed=2).read_bytes()
    statuses = run_batch(study, output)
    assert [statuses[name] for name in ("a.nii", "b", "c.nii")] == ["unchanged"] * 2 + ["failed"]
    assert (output / "c.nii").read_bytes() == expected


@pytest.mark.parametrize("is_published", [False, True])
def test_a_killed_run_owns_exactly_what_it_published(tmp_path, monkeypatch, is_published):
    source, output = save_nifti(tmp_path / "in" / "a.nii").parent, tmp_path / "out"

    def interrupt(*arguments):
        raise KeyboardInterrupt

    if is_published:  # The directory is flushed last.
        monkeypatch.setattr(publishing, "flush", lambda path: path == output and interrupt())
    else:
        monkeypatch.setattr(publishing, "_rename_exclusively", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_batch(source, output, reports=False)
    monkeypatch.undo()
    assert (output / "a.nii").exists() == is_published
    if not is_published:
        save_nifti(output / "a.nii", seed=2)
    expected = "unchanged" if is_published else "failed"
    assert run_batch(source, output, reports=False) == {"a.nii": expected}


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("/home/J Doe/study/a.json: not valid", "a.json: not valid"),
        ("/home/J Doe/other/b.nii: exists", "b.nii: exists"),
        ("OSError: '/mnt/scratch/x.nii' is gone", "OSError: 'x.nii' is gone"),
        (r"C:\Users\doe\a.nii: denied", "a.nii: denied"),
        (r"is ORIGINAL\PRIMARY\T1, 1 / 2 and/or", r"is ORIGINAL\PRIMARY\T1, 1 / 2 and/or"),
    ],
)
def test_summaries_keep_only_file_names(summary, expected):
    records = [{"input": "/home/J Doe/study/a.nii", "summary": summary}]
    paths = [PurePosixPath(records[0]["input"])]
    assert redact_records(records, paths) == [{"summary": expected}]


@pytest.mark.parametrize(
    ("path", "start", "relative", "shareable"),
    [
        ("D:/data/study", "D:/data/out", "../study", "../study"),
        ("d:/data/study", "D:/out", "../data/study", None),
        ("C:/data/study", "D:/data/out", None, None),
        ("//server/share/study", "D:/out", None, None),
    ],
)
def test_paths_between_windows_directories(path, start, relative, shareable):
    path, start = PureWindowsPath(path), PureWindowsPath(start)
    assert make_relative_path(path, start) == relative
    assert make_shareable_path(path, start) == shareable


def test_a_batch_spans_windows_drives():
    scans = [PureWindowsPath(name) for name in ("C:/a/T1.nii", "D:/a/T1.nii", "//pacs/mr/T1.nii")]
    names = name_locations(scans, [scan.parent for scan in scans])
    assert names == ["C/a/T1.nii", "D/a/T1.nii", "pacs/mr/T1.nii"]

    record = {"grade": 1, "estimated_error": 0.1, "status": "assessed", "summary": ""}
    members = [Member("T1", [record], report=scan.with_suffix(".html")) for scan in scans]
    page = group_page("Study", members, PureWindowsPath("D:/pages"))
    assert page.count('href="./../a/T1.html"') == page.count('href="./') == 2

    key = Manifest(PureWindowsPath("D:/out/.holdstill")).get_key(PureWindowsPath("C:/doe/p.html"))
    assert "doe" not in key
