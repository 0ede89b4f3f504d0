import numpy as np
import pytest
from pydicom.uid import generate_uid
from support.scans import dicom_slices, phantom, save_dicom, save_zip

from holdstill.errors import UnsuitableScanError
from holdstill.io import find_scans, read_scan


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("t1.mnc", "MINC format"),
        ("T1.PAR", "PAR/REC format"),
        ("t1+orig.BRIK.gz", "AFNI format"),
        ("study.tar.gz", "extract it first"),
        ("0001.dcm.gz", "decompress it first"),
        ("t1.img", "without a header"),
        ("interfile.hdr", "not an Analyze or NIfTI header"),
    ],
)
def test_image_like_files_that_are_not_read_are_listed(tmp_path, name, cause):
    (tmp_path / name).write_text("content")
    (scan,) = find_scans(tmp_path)
    assert scan.files == (tmp_path / name,)
    for source in (scan, tmp_path / name):
        with pytest.raises(UnsuitableScanError, match=cause):
            read_scan(source)


def test_documents_are_not_listed(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "notes.txt").write_text("notes")
    save_zip(tmp_path / "notes.zip", tmp_path / "notes")
    assert find_scans(tmp_path) == []


def test_an_unsupported_file_does_not_rename_the_series_beside_it(tmp_path):
    (save_dicom(tmp_path) / "preview.tif").write_text("content")
    assert [scan.location for scan in find_scans(tmp_path)] == [tmp_path, tmp_path / "preview.tif"]
    assert len(read_scan(tmp_path).volumes) == 1


def test_dicom_files_with_the_suffix_img_are_dicom(tmp_path):
    for path in list(save_dicom(tmp_path).iterdir()):
        path.rename(path.with_suffix(".img"))
    assert [scan.format for scan in find_scans(tmp_path)] == ["DICOM"]


def test_slices_with_one_series_uid_each_are_rejoined_by_series_number(tmp_path):
    stored = phantom().astype(np.uint16)
    for number in (1, 2):
        slices = dicom_slices(stored + number, SeriesNumber=number)
        for dataset in slices:
            dataset.SeriesInstanceUID = generate_uid()
        save_dicom(tmp_path, slices, prefix=f"{number}-")
    for number, scan in zip((1, 2), find_scans(tmp_path), strict=True):
        np.testing.assert_array_equal(read_scan(scan).volumes[0].stored, stored + number)
