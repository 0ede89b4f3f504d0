"""Padding, bits above BitsStored, and transfer syntaxes."""

import subprocess

import nibabel as nib
import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from support.programs import program
from support.scans import dicom_slices, phantom, save_dicom

from holdstill.errors import HoldstillError
from holdstill.io import read_scan, write_scan

STORED = phantom().astype(np.int32)
OVERLAY = np.random.default_rng(0).integers(0, 16, STORED.shape) << 12


def read_pixel_data(directory):
    return [dcmread(file).PixelData for file in sorted(directory.iterdir())]


def convert_files(source, destination, *command):
    destination.mkdir()
    for file in source.iterdir():
        subprocess.run(
            [program(command[0]), *command[1:], file, destination / file.name], check=True
        )
    return destination


@pytest.mark.parametrize(
    ("pixels", "expected", "is_signed"),
    [
        (STORED * 7, STORED * 7, False),
        (STORED * 7 - 50, STORED * 7 - 50, True),
        (STORED | OVERLAY, STORED, False),
        ((STORED - 50) & 0xFFF, STORED - 50, True),
    ],
    ids=["overflow", "signed overflow", "overlay", "no sign extension"],
)
def test_bits_above_bits_stored_are_interpreted_and_kept(tmp_path, pixels, expected, is_signed):
    source = save_dicom(
        tmp_path / "input", dicom_slices(pixels, PixelRepresentation=int(is_signed))
    )
    scan = read_scan(source)
    (volume,) = scan.volumes
    np.testing.assert_array_equal(volume.stored, expected)
    write_scan(scan.derived("unchanged", {}), tmp_path / "unchanged")
    assert read_pixel_data(tmp_path / "unchanged") == read_pixel_data(source)

    corrected = np.minimum(volume.voxels() + 60, expected.max())
    write_scan(scan.derived("corrected", {0: corrected}), tmp_path / "corrected")
    np.testing.assert_array_equal(read_scan(tmp_path / "corrected").volumes[0].voxels(), corrected)


@pytest.mark.parametrize("command", [("dcmcjpeg", "+e1"), ("dcmcrle",), ("dcmconv", "+tb")])
def test_values_above_bits_stored_survive_other_transfer_syntaxes(tmp_path, command):
    source = save_dicom(tmp_path / "input", dicom_slices(STORED * 7))
    write_scan(
        read_scan(convert_files(source, tmp_path / "encoded", *command)), tmp_path / "output"
    )
    assert read_pixel_data(tmp_path / "output") == read_pixel_data(source)


@pytest.mark.parametrize(
    ("padding", "value_representation", "attribute_values", "is_signed"),
    [
        (-2000, "SS", [-2000], True),
        (-2000, "US", [2**16 - 2000], True),
        (-32768, "SS", [-32768], True),
        (-1500, "SS", [-2000, -1000], True),
        (4095, "US", [4095], False),
        (65535, "US", [65535], False),
        (0, "US", [0], False),
    ],
)
def test_padding_counts_as_zero_and_is_restored(
    tmp_path, padding, value_representation, attribute_values, is_signed
):
    is_padding = STORED < 30
    slices = dicom_slices(np.where(is_padding, padding, STORED), PixelRepresentation=int(is_signed))
    keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    for dataset in slices:
        for keyword, value in zip(keywords, attribute_values, strict=False):
            dataset.add_new(keyword, value_representation, value)
    scan = read_scan(save_dicom(tmp_path / "input", slices))
    (volume,) = scan.volumes
    np.testing.assert_array_equal(volume.voxels(), np.where(is_padding, 0, STORED)[::-1, ::-1])

    write_scan(scan, tmp_path / "converted.nii")
    converted = nib.load(tmp_path / "converted.nii").get_fdata()
    np.testing.assert_array_equal(converted, np.where(is_padding, 0, STORED))
    for value in (500, padding):
        corrected = volume.with_voxels(np.full(STORED.shape, value, np.float32))
        np.testing.assert_array_equal(corrected.stored == padding, is_padding)


def test_lossy_12_bit_jpeg_is_decoded_as_dcmtk_decodes_it(tmp_path):
    encoded = convert_files(save_dicom(tmp_path / "input"), tmp_path / "jpeg", "dcmcjpeg", "+ee")
    decoded = convert_files(encoded, tmp_path / "decoded", "dcmdjpeg")
    assert dcmread(next(encoded.iterdir())).file_meta.TransferSyntaxUID == uid.JPEGExtended12Bit
    np.testing.assert_array_equal(
        read_scan(encoded).volumes[0].stored, read_scan(decoded).volumes[0].stored
    )


def test_an_unsupported_transfer_syntax_is_named(tmp_path):
    slices = dicom_slices()
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
        dataset.PixelData = encapsulate([dataset.PixelData])
    with pytest.raises(HoldstillError, match=r"unsupported transfer syntax \(MPEG2"):
        read_scan(save_dicom(tmp_path, slices))
