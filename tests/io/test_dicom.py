import random

import numpy as np
import pytest
from pydicom import dcmread, dcmwrite, uid
from support.programs import dicom_errors
from support.scans import SAGITTAL, dicom_slices, phantom, save_dicom, snapshot

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import find_scans, read_scan, write_scan

STORED = phantom().astype(np.uint16)


def read_files(folder):
    return [dcmread(file) for file in sorted(folder.iterdir())]


def test_slices_are_sorted_by_position_and_placed_in_ras(tmp_path):
    slices = dicom_slices(orientation=SAGITTAL)
    random.Random(0).shuffle(slices)
    for number, dataset in enumerate(slices):
        dataset.InstanceNumber = number
    (volume,) = read_scan(save_dicom(tmp_path, slices)).volumes
    np.testing.assert_array_equal(volume.stored, STORED)
    expected = [[0, 0, 2, -5], [-1, 0, 0, 7], [0, -1.5, 0, 9], [0, 0, 0, 1]]
    np.testing.assert_allclose(volume.affine, expected)


def test_a_derived_series_has_a_new_identity_in_the_same_study(tmp_path):
    slices = dicom_slices(LargestImagePixelValue=900, SpecificCharacterSet="ISO_IR 192")
    for dataset in slices:
        dataset["LargestImagePixelValue"].VR = "US"
        dataset.SeriesDescription = "Schädel " * 8
    scan = read_scan(save_dicom(tmp_path / "in", slices))
    for name in ("out", "again"):
        write_scan(scan.derived("corrected", {0: scan.volumes[0].voxels() * 10}), tmp_path / name)

    derived = read_files(tmp_path / "out")
    assert len({one.SeriesInstanceUID for one in derived}) == 1
    assert len({one.SOPInstanceUID for one in [*derived, *slices]}) == 2 * len(slices)
    for new, old in zip(derived, slices, strict=True):
        assert new.SeriesInstanceUID != old.SeriesInstanceUID
        for kept in (
            "StudyInstanceUID",
            "PatientID",
            "FrameOfReferenceUID",
            "ImagePositionPatient",
        ):
            assert new[kept].value == old[kept].value
        assert new.ImageType == ["DERIVED", "SECONDARY", "M"]
        assert new.SeriesDescription.startswith("Schädel")
        assert new.SeriesDescription.endswith("research, not for diagnosis]")
        assert len(new.SeriesDescription.encode()) <= 64
        assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
        assert "LargestImagePixelValue" not in new
        np.testing.assert_array_equal(new.pixel_array, np.minimum(old.pixel_array * 10, 4095))
    again = read_files(tmp_path / "again")[0]
    assert (again.SeriesNumber, len(again.ContributingEquipmentSequence)) == (10_004, 1)


def test_a_valid_series_stays_valid_and_the_validator_sees_faults(tmp_path):
    write_scan(read_scan(save_dicom(tmp_path / "in")), tmp_path / "out")
    assert dicom_errors((tmp_path / "out").iterdir()) == set()
    faulty = save_dicom(tmp_path / "faulty", dicom_slices(ScanningSequence=None))
    assert dicom_errors(faulty.iterdir())


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless, None], ids=str
)
def test_every_encoding_is_written_as_explicit_little_endian(tmp_path, syntax):
    (tmp_path / "in").mkdir()
    for index, dataset in enumerate(dicom_slices()):
        path = tmp_path / "in" / str(index)
        if syntax is None:  # No preamble and no file header, as old exports have it.
            del dataset.file_meta
            dcmwrite(path, dataset, implicit_vr=True)
            continue
        if syntax.is_compressed:
            dataset.compress(syntax)
        elif not syntax.is_little_endian:
            dataset.PixelData = dataset.pixel_array.astype(">u2").tobytes()
        dataset.file_meta.TransferSyntaxUID = syntax
        dcmwrite(path, dataset, enforce_file_format=True)

    write_scan(read_scan(tmp_path / "in"), tmp_path / "out")
    derived = read_files(tmp_path / "out")
    assert {one.file_meta.TransferSyntaxUID for one in derived} == {uid.ExplicitVRLittleEndian}
    np.testing.assert_array_equal(np.stack([one.pixel_array for one in derived]).T, STORED)


def test_echoes_and_repeats_become_volumes_and_copies_do_not(tmp_path):
    series = uid.generate_uid()
    for index, (echo, time) in enumerate([(9, 1), (3, 2), (3, 1)]):
        slices = dicom_slices(
            STORED + index, SeriesInstanceUID=series, EchoTime=echo, TemporalPositionIdentifier=time
        )
        save_dicom(tmp_path, slices, prefix=f"{index}-")
    save_dicom(tmp_path, slices[:2], prefix="copy")
    assert [(one.stored - STORED).max() for one in read_scan(tmp_path).volumes] == [2, 1, 0]


def test_packs_whose_echo_times_differ_are_one_volume(tmp_path):
    slices = dicom_slices(STORED, EchoTime=101.8)
    for one in slices[::2]:
        one.EchoTime = 102.3
    (volume,) = read_scan(save_dicom(tmp_path, slices)).volumes
    np.testing.assert_array_equal(volume.stored, STORED)


def test_a_planning_picture_is_carried_along(tmp_path):
    slices = dicom_slices(phantom((20, 18, 9)))
    picture = dicom_slices(orientation=SAGITTAL, SeriesInstanceUID=slices[0].SeriesInstanceUID)[0]
    scan = read_scan(save_dicom(tmp_path / "in", [picture, *slices]))
    assert [volume.unsuitable for volume in scan.volumes] == [None, "is a planning picture"]
    write_scan(scan, tmp_path / "out")
    write_scan(scan, tmp_path / "out.nii")
    assert len(read_files(tmp_path / "out")) == 10
    assert len(read_scan(tmp_path / "out.nii").volumes) == 1


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"SOPClassUID": uid.CTImageStorage, "Modality": "CT"}, "not an MR image"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SUB"]}, "derived"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, "phase"),
        ({"ScanningSequence": ["EP", "SE"]}, "echo-planar"),
        ({"SeriesDescription": "t2_tse_tra_BLADE"}, "non-Cartesian"),
        ({"SequenceName": "*tseBR2d1_28"}, "non-Cartesian"),
        ({"SeriesDescription": "Ax T2 PROPELLER"}, "non-Cartesian"),
        ({"SeriesDescription": "AAHead_Scout"}, "localiser"),
    ],
)
def test_unsuitable_series_give_the_reason(tmp_path, attributes, reason):
    with pytest.raises(UnsuitableScanError, match=reason):
        read_scan(save_dicom(tmp_path, dicom_slices(**attributes)))


@pytest.mark.parametrize("kept", [0, 140, 700, -9])
def test_a_truncated_last_slice_is_not_passed_over(tmp_path, kept):
    last = max(save_dicom(tmp_path).iterdir())
    last = last.rename(last.with_suffix(".dcm"))
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(HoldstillError, match=f"{last.name} is truncated"):
        read_scan(tmp_path)


def test_a_series_that_claims_too_many_voxels_is_refused(tmp_path):
    with pytest.raises(HoldstillError, match="the limit is"):
        read_scan(save_dicom(tmp_path, dicom_slices(Rows=60_000, Columns=60_000)))


def test_a_series_spread_over_folders_is_one_scan_and_a_copy_is_another(tmp_path):
    slices = dicom_slices()
    save_dicom(tmp_path / "export" / "1", slices[:4])
    save_dicom(tmp_path / "export" / "2", slices[4:])
    (scan,) = find_scans(tmp_path)
    assert (scan.location, len(scan.images)) == (tmp_path / "export", 6)
    for name in "ab":
        save_dicom(tmp_path / "twice" / name, slices)
    assert [scan.location.name for scan in find_scans(tmp_path / "twice")] == ["a", "b"]


def test_overwriting_replaces_only_a_series_of_our_own(tmp_path):
    scan = read_scan(save_dicom(tmp_path / "in"))
    write_scan(scan, tmp_path / "out")
    first = snapshot(tmp_path / "out")
    write_scan(scan, tmp_path / "out", overwrite=True)
    assert snapshot(tmp_path / "out").keys() == first.keys()
    assert snapshot(tmp_path / "out") != first

    (tmp_path / "out" / "notes.txt").write_text("mine")
    save_dicom(tmp_path / "other")
    before = snapshot(tmp_path)
    for folder in (tmp_path / "out", tmp_path / "other", tmp_path / "in", tmp_path):
        with pytest.raises(HoldstillError, match=r"is kept|replace the input"):
            write_scan(scan, folder, overwrite=True)
    assert snapshot(tmp_path) == before
