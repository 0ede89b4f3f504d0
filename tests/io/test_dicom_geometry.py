"""Rounded headers, duplicate slices and series with several slabs."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation
from support.scans import AXIAL, SAGITTAL, dicom_slices, phantom, save_dicom

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import read_scan, write_scan

STORED = phantom((8, 6, 12)).astype(np.uint16)


def make_rounded_slices(seed, step_mm, position_decimals, direction_decimals):
    """Return an oblique series whose unrounded orientation varies slightly between slices."""
    rng = np.random.default_rng(seed)
    *directions, normal = Rotation.random(rng=rng).as_matrix()
    origin = rng.uniform(-150, 150, 3)
    slices = dicom_slices(STORED, SliceThickness=step_mm)
    for index, dataset in enumerate(slices):
        orientation = np.ravel(directions) + rng.uniform(-0.1, 0.1, 6) * 10.0**-direction_decimals
        dataset.ImageOrientationPatient = orientation.round(direction_decimals).tolist()
        position = origin + index * step_mm * normal
        dataset.ImagePositionPatient = position.round(position_decimals).tolist()
    return slices


@given(
    seed=st.integers(0, 999),
    rounding=st.sampled_from([(0.8333, 1), (0.47, 1), (0.125, 2), (1.2, 2), (5.5, 0)]),
    direction_decimals=st.integers(2, 6),
    missing_index=st.integers(1, 10),
)
def test_rounding_is_accepted_and_does_not_hide_a_missing_slice(
    tmp_path_factory, seed, rounding, direction_decimals, missing_index
):
    step_mm, decimals = rounding
    slices = make_rounded_slices(seed, step_mm, decimals, direction_decimals)
    directory = save_dicom(tmp_path_factory.mktemp("series"), slices)
    (volume,) = read_scan(directory).volumes
    np.testing.assert_array_equal(volume.stored, STORED)
    spacing = np.linalg.norm(volume.affine[:3, :3], axis=0)
    assert spacing[:2] == pytest.approx([1, 1.5], abs=1e-4)
    assert spacing[2] == pytest.approx(step_mm, abs=np.sqrt(3) * 10.0**-decimals / 11)

    del slices[missing_index]
    for number, dataset in enumerate(slices, 1):
        dataset.InstanceNumber = number
    with pytest.raises(HoldstillError, match="uneven slice spacing"):
        read_scan(save_dicom(tmp_path_factory.mktemp("incomplete"), slices))


@pytest.mark.parametrize("offset", [[0, 0, 1], [0, 0, 0.5], [0.5, 0, 0]])
def test_a_displaced_slice_is_not_taken_for_rounding(tmp_path, offset):
    slices = dicom_slices(STORED)
    slices[5].ImagePositionPatient = np.add(slices[5].ImagePositionPatient, offset).tolist()
    with pytest.raises(HoldstillError, match="off a regular grid"):
        read_scan(save_dicom(tmp_path, slices))


def export_again(dataset, number_offset=0):
    duplicate = copy.deepcopy(dataset)
    duplicate.SOPInstanceUID = uid.generate_uid()
    duplicate.InstanceNumber += number_offset
    duplicate.compress(uid.RLELossless)
    return duplicate


@pytest.mark.parametrize(
    ("indices", "number_offset"), [([5], 0), ([0, 0, 11], 100), (range(12), 0), (range(7), 12)]
)
def test_repeated_exports_are_dropped(tmp_path, indices, number_offset):
    slices = dicom_slices(STORED)
    slices += [export_again(slices[index], number_offset) for index in indices]
    scan = read_scan(save_dicom(tmp_path / "input", slices))
    (volume,) = scan.volumes
    np.testing.assert_array_equal(volume.stored, STORED)
    write_scan(scan, tmp_path / "output")
    assert len(list((tmp_path / "output").iterdir())) == 12


def test_repetitions_with_equal_uids_and_blank_slices_are_kept(tmp_path):
    volumes = [STORED * (np.arange(12) > 0) * factor for factor in (1, 2)]
    series_uid = uid.generate_uid()
    slices = [
        dataset
        for voxels in volumes
        for dataset in dicom_slices(voxels, SeriesInstanceUID=series_uid)
    ]
    for number, dataset in enumerate(slices):
        dataset.InstanceNumber, dataset.SOPInstanceUID = number, "1.2.3"
    scan = read_scan(save_dicom(tmp_path, slices))
    np.testing.assert_array_equal([volume.stored for volume in scan.volumes], volumes)


def test_different_images_at_one_position_are_named(tmp_path):
    slices = dicom_slices(STORED)
    surplus = dicom_slices(STORED + 1, SeriesInstanceUID=slices[0].SeriesInstanceUID)[5]
    surplus.InstanceNumber = 13
    with pytest.raises(HoldstillError, match="IM0005 and IM0012: 2 different images"):
        read_scan(save_dicom(tmp_path, [*slices, surplus]))


def test_slices_that_are_labelled_as_phase_are_named(tmp_path):
    slices = dicom_slices(STORED)
    for dataset in (slices[3], slices[7]):
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "P"]
    with pytest.raises(HoldstillError, match=r"2 of its 12 slices .*\(phase.*IM0003"):
        read_scan(save_dicom(tmp_path, slices))


def make_slabs(angles_deg, slab_step_mm=30):
    """Return one series with a slab of four slices for each tilt angle."""
    slices, series_uid = [], uid.generate_uid()
    for index, angle in enumerate(np.radians(angles_deg)):
        orientation = [1, 0, 0, 0, round(np.cos(angle), 6), round(np.sin(angle), 6)]
        slab = dicom_slices(STORED[..., :4] + index, orientation, SeriesInstanceUID=series_uid)
        for dataset in slab:
            position = np.add(dataset.ImagePositionPatient, [0, 0, slab_step_mm * index])
            dataset.ImagePositionPatient = position.round(4).tolist()
            dataset.InstanceNumber += 4 * index
        slices += slab
    return slices


@pytest.mark.parametrize(
    ("angles_deg", "slab_step_mm"), [([-12, 3, 40], 30), ([0, 0, 17], 30), ([0, 0.5, 0], 31)]
)
def test_each_slab_is_a_volume_and_is_written_back(tmp_path, angles_deg, slab_step_mm):
    scan = read_scan(save_dicom(tmp_path / "input", make_slabs(angles_deg, slab_step_mm)))
    voxels = {index: volume.voxels() + 10 for index, volume in enumerate(scan.volumes)}
    write_scan(scan.derived("corrected", voxels), tmp_path / "output")
    volumes = read_scan(tmp_path / "output").volumes
    for index, (volume, angle) in enumerate(zip(volumes, angles_deg, strict=True)):
        np.testing.assert_array_equal(volume.stored, STORED[..., :4] + index + 10)
        assert np.degrees(np.arcsin(volume.affine[2, 1] / 1.5)) == pytest.approx(angle, abs=1e-3)


def test_a_missing_slice_in_a_slab_is_refused(tmp_path):
    slices = make_slabs([0, 10, 20])
    del slices[5]
    with pytest.raises(HoldstillError, match="a slice is missing"):
        read_scan(save_dicom(tmp_path, slices))


def test_perpendicular_stacks_are_a_localiser(tmp_path):
    slices = [
        dataset
        for orientation in (AXIAL, SAGITTAL)
        for dataset in dicom_slices(STORED, orientation, SeriesInstanceUID="1.2.3")
    ]
    with pytest.raises(UnsuitableScanError, match="perpendicular"):
        read_scan(save_dicom(tmp_path, slices))
