"""DICOM series in zip archives and in DICOMDIR file-sets."""

import subprocess
import zipfile

import numpy as np
import pytest
from support.programs import program
from support.scans import dicom_slices, phantom, save_dicom, save_nifti, save_zip, snapshot

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import find_scans, limits, read_scan
from holdstill.io.sizes import claimed_shape

STORED = phantom().astype(np.uint16)


def save_study(directory):
    study = {"StudyDate": "20200101", "StudyTime": "120000", "StudyID": "1"}
    for number in (1, 2):
        slices = dicom_slices(STORED + number, SeriesNumber=number, **study)
        save_dicom(directory / "DICOM" / f"S{number}", slices)
    return directory


def read_offsets(path):
    """Return what `save_study` added to the voxels of each series at `path`."""
    return [int((read_scan(scan).volumes[0].stored - STORED).max()) for scan in find_scans(path)]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_each_series_in_a_zip_archive_is_a_scan(tmp_path, compression):
    study = save_study(tmp_path / "study")
    (study / "README.txt").write_text("exported")
    (study / "__MACOSX").mkdir()
    (study / "__MACOSX" / "._IM0000.dcm").write_bytes(bytes(200))
    path = save_zip(tmp_path / "study.ZIP", study, compression)
    assert read_offsets(path) == [1, 2]
    for scan in find_scans(path):
        assert (scan.files, claimed_shape(scan)) == ((path,), (18, 20, 6))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("entry_name", ["../../up.dcm", "/root.dcm", "C:\\dir\\a", "same.dcm"])
def test_entry_names_are_never_used_as_paths(tmp_path, entry_name):
    contents = snapshot(save_dicom(tmp_path / "series")).values()
    path = tmp_path / "a" / "b" / "series.zip"
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as archive:
        for content in contents:
            archive.writestr(entry_name, content)
    files_before = snapshot(tmp_path)
    (scan,) = find_scans(path)
    assert (scan.location.parent, scan.location.name[:12]) == (path, "series-0004-")
    np.testing.assert_array_equal(read_scan(path).volumes[0].stored, STORED)
    assert snapshot(tmp_path) == files_before


def set_central_field(path, offset, value):
    """Overwrite the field at `offset` in every central directory record."""
    first, *records = path.read_bytes().split(b"PK\x01\x02")
    start = offset - 4
    records = [record[:start] + value + record[start + len(value) :] for record in records]
    path.write_bytes(b"PK\x01\x02".join([first, *records]))


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (8, b"\x01", "encrypted"),
        (10, b"\x09", "compression method 9"),
        (16, bytes(4), r"damaged \(Bad CRC"),
        (24, (2**31).to_bytes(4, "little"), "expands to 12,884,901,888 bytes; the limit is"),
    ],
)
def test_unreadable_archives_name_the_cause(tmp_path, offset, value, cause):
    path = save_zip(tmp_path / "series.zip", save_dicom(tmp_path / "series"))
    set_central_field(path, offset, value)
    with pytest.raises(HoldstillError, match=cause):
        read_scan(path)


def test_a_truncated_archive_is_reported(tmp_path):
    path = save_zip(tmp_path / "series.zip", save_dicom(tmp_path / "series"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(HoldstillError, match="zip archive is truncated"):
        read_scan(path)


@pytest.mark.parametrize(
    ("entry_count", "name_length", "cause"),
    [
        (limits.MAX_ARCHIVE_ENTRY_COUNT + 1, 5, "has 50,001 entries; the limit is 50,000"),
        (300, 60_000, "the list of zip entries has .* the limit is"),
    ],
)
def test_the_entry_list_is_limited(tmp_path, entry_count, name_length, cause):
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for index in range(entry_count):
            archive.writestr(str(index).zfill(name_length), b"")
    with pytest.raises(HoldstillError, match=cause):
        read_scan(tmp_path / "many.zip")


def test_other_images_in_an_archive_are_listed(tmp_path):
    save_nifti(save_dicom(tmp_path / "series") / "scan.nii")
    other_entries, series = find_scans(save_zip(tmp_path / "series.zip", tmp_path / "series"))
    assert len(read_scan(series).volumes) == 1
    with pytest.raises(UnsuitableScanError, match=r"only DICOM is read .* 'scan\.nii'"):
        read_scan(other_entries)


@pytest.fixture
def dicomdir(tmp_path):
    save_study(tmp_path)
    subprocess.run([program("dcmmkdir"), "+r", "DICOM"], cwd=tmp_path, check=True)
    return tmp_path / "DICOMDIR"


def test_a_dicomdir_yields_only_the_series_that_it_lists(dicomdir):
    save_dicom(dicomdir.parent / "unlisted")
    assert read_offsets(dicomdir) == [1, 2]
    assert all(dicomdir in scan.files for scan in find_scans(dicomdir))
    assert len(find_scans(dicomdir.parent)) == 3


def test_a_dicomdir_matches_names_as_iso_9660_drivers_present_them(dicomdir):
    for path in sorted(dicomdir.parent.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.lower() + (".;1" if path.is_file() else "")))
    assert read_offsets(dicomdir.with_name("dicomdir.;1")) == [1, 2]


def test_a_missing_last_file_fails_only_its_series(dicomdir):
    (dicomdir.parent / "DICOM" / "S1" / "IM0005").unlink()
    incomplete, complete = find_scans(dicomdir)
    assert len(read_scan(complete).volumes) == 1
    with pytest.raises(HoldstillError, match=r"1 of the 6 files .* missing, such as 'IM0005'"):
        read_scan(incomplete)


def test_a_damaged_dicomdir_suggests_its_directory(tmp_path):
    (tmp_path / "DICOMDIR").write_bytes(bytes(300))
    with pytest.raises(HoldstillError, match="give its directory instead"):
        read_scan(tmp_path / "DICOMDIR")
