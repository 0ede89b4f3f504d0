"""Archives, two-file formats and unreadable files, through the command line."""

import csv

from support.commands import holdstill
from support.scans import save_dicom, save_pair, save_zip, snapshot

from holdstill.io import find_scans, read_scan


def test_a_batch_writes_or_lists_every_image_and_can_be_resumed(tmp_path):
    study, output = tmp_path / "study", tmp_path / "output"
    for name in ("a/t1.hdr", "a/t1.nhdr", "a/t1.mhd"):
        save_pair(study / name)
    save_zip(study / "t1.zip", save_dicom(tmp_path / "series"))
    (study / "t1.mnc").write_text("content")
    inputs_before = snapshot(study)

    holdstill("correct", study, "-o", output, "--fast", "--no-reports")
    with (output / "group.tsv").open(encoding="utf-8") as file:
        statuses = [row["status"] for row in csv.DictReader(file, delimiter="\t")]
    assert statuses == ["unchanged"] * 3 + ["skipped", "unchanged"]
    written = find_scans(output)
    assert [read_scan(scan).mark for scan in written] == ["unchanged"] * 4

    data_file = written[0].images[1]
    data_file.write_bytes(b"edited")
    result = holdstill("correct", study, "-o", output, "--fast", "--no-reports", status=1)
    assert "t1.img: was edited" in " ".join((result.stdout + result.stderr).split())
    assert data_file.read_bytes() == b"edited"
    assert snapshot(study) == inputs_before


def test_an_archive_with_two_series_is_a_batch(tmp_path):
    for name in "ab":
        save_dicom(tmp_path / "study" / name)
    archive = save_zip(tmp_path / "study.zip", tmp_path / "study")
    holdstill("correct", archive, "-o", tmp_path / "output", "--fast", "--no-reports")
    assert [len(scan.images) for scan in find_scans(tmp_path / "output")] == [6, 6]


def test_an_archive_is_never_replaced_by_its_output(tmp_path):
    archive = save_zip(tmp_path / "series.zip", save_dicom(tmp_path / "series"))
    files_before = snapshot(tmp_path)
    result = holdstill("correct", archive, "-o", archive, "--overwrite", status=1)
    assert "would replace the input" in result.stderr
    assert snapshot(tmp_path) == files_before


def test_an_img_file_gives_a_pair_in_the_output_directory(tmp_path):
    save_pair(tmp_path / "t1.hdr")
    holdstill("correct", tmp_path / "t1.img", "-o", tmp_path / "output", "--fast")
    assert sorted(snapshot(tmp_path / "output")) == ["t1.hdr", "t1.img"]
