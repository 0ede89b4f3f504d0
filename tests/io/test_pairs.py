"""Formats with a header file and a data file."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from support.scans import phantom, save_pair, snapshot

from holdstill.errors import HoldstillError
from holdstill.io import find_scans, read_scan, write_scan

STORED = phantom().astype(np.int16)
ITK_AFFINE = [[-1, 0, 0, -5], [0, -1.5, 0, 7], [0, 0, 2, 9], [0, 0, 0, 1]]
HEADER_NAMES = ["scan.hdr", "scan.nhdr", "scan.mhd"]


@pytest.mark.parametrize("name", HEADER_NAMES)
@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_pair_is_one_scan_with_two_files(tmp_path, name, is_compressed):
    save_pair(tmp_path / name, STORED, is_compressed)
    (scan,) = find_scans(tmp_path)
    assert set(scan.files) == set(tmp_path.iterdir())
    (volume,) = read_scan(scan).volumes
    np.testing.assert_array_equal(volume.stored, STORED)
    np.testing.assert_allclose(volume.affine, ITK_AFFINE)


@pytest.mark.parametrize(
    "image_class", [nib.AnalyzeImage, nib.Spm2AnalyzeImage, nib.Nifti1Pair, nib.Nifti2Pair]
)
@pytest.mark.parametrize("name", ["scan.img", "scan.img.gz", "SCAN.IMG"])
def test_an_img_file_is_read_and_converted_as_nibabel_reads_it(tmp_path, image_class, name):
    affine = np.array([[0, 0, 2, -5], [-1, 0, 0, 7], [0, 1.5, 0, 9], [0, 0, 0, 1]])
    image = image_class(phantom() if image_class.header_class.has_data_slope else STORED, affine)
    image.to_filename(tmp_path / name, dtype=np.int16)
    expected = image_class.from_filename(tmp_path / name)
    write_scan(read_scan(tmp_path / name), tmp_path / "converted.nii")
    converted = nib.load(tmp_path / "converted.nii")
    np.testing.assert_allclose(converted.affine, expected.affine)
    np.testing.assert_allclose(converted.get_fdata(), expected.get_fdata(), rtol=1e-6)


def test_an_fsl_matrix_beside_an_analyze_image_is_ignored(tmp_path):
    nib.AnalyzeImage(STORED, np.diag([-2, 3, 4, 1])).to_filename(tmp_path / "scan.hdr")
    np.savetxt(tmp_path / "scan.mat", np.eye(4))
    assert read_scan(tmp_path).volumes[0].spacing == (2, 3, 4)


def test_voxels_that_start_with_the_gzip_magic_number(tmp_path):
    stored = STORED.copy()
    stored[0, 0, 0] = np.frombuffer(b"\x1f\x8b", "<i2")[0]
    (volume,) = read_scan(save_pair(tmp_path / "scan.hdr", stored)).volumes
    np.testing.assert_array_equal(volume.stored, stored)


@pytest.mark.parametrize(
    ("name", "anchor", "field"),
    [
        ("scan.mhd", b"ElementDataFile", b"HeaderSize = 7\n"),
        ("scan.mhd", b"ElementDataFile", b"HeaderSize = -1\n"),
        ("scan.nhdr", b"data file", b"byte skip: 7\n"),
    ],
)
def test_a_prefix_in_the_data_file_is_skipped(tmp_path, name, anchor, field):
    header = save_pair(tmp_path / name, STORED)
    header.write_bytes(header.read_bytes().replace(anchor, field + anchor))
    (tmp_path / "scan.raw").write_bytes(b"1234567" + (tmp_path / "scan.raw").read_bytes())
    np.testing.assert_array_equal(read_scan(header).volumes[0].stored, STORED)


@pytest.mark.parametrize("name", HEADER_NAMES)
def test_a_missing_data_file_is_named(tmp_path, name):
    (scan,) = find_scans(save_pair(tmp_path / name))
    scan.images[1].unlink()
    with pytest.raises(HoldstillError, match=rf"data file '?{scan.images[1].name}'? is missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("name", HEADER_NAMES[1:])
@pytest.mark.parametrize(
    ("data_file", "cause"),
    [("../scan.raw", "outside the directory"), ("LIST", "several data files")],
)
def test_unsupported_data_file_fields(tmp_path, name, data_file, cause):
    content = save_pair(tmp_path / name).read_bytes().replace(b"scan.raw", data_file.encode())
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers" / name).write_bytes(content)
    with pytest.raises(HoldstillError, match=cause):
        read_scan(tmp_path / "headers" / name)


@pytest.mark.parametrize(
    ("input_name", "output_name"),
    [
        *((name, f"LIST {name}") for name in HEADER_NAMES),
        *(("scan.hdr", "out.hdr.gz"), ("scan.hdr", "out.nii")),
        *(("scan.nhdr", "out.nrrd"), ("scan.nrrd", "tête.nhdr")),
        *(("scan.mhd", "out.mha"), ("scan.mha", "tête.mhd")),
    ],
)
@pytest.mark.parametrize("is_compressed", [False, True])
def test_itk_reads_the_output(tmp_path, input_name, output_name, is_compressed):
    source = save_pair(tmp_path / "input" / input_name, STORED, is_compressed)
    scan = read_scan(source)
    output = tmp_path / "output" / output_name
    write_scan(scan.derived("corrected", {0: scan.volumes[0].voxels() + 1}), output)
    image = SimpleITK.ReadImage(output)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(image).T, STORED + 1)
    assert (image.GetSpacing(), image.GetOrigin()) == ((1, 1.5, 2), (5, -7, 9))
    (written,) = find_scans(output.parent)
    assert set(written.files) == set(output.parent.iterdir())
    assert read_scan(written).mark == "corrected"


def test_an_analyze_header_changes_only_in_its_description(tmp_path):
    nib.AnalyzeImage(STORED, np.diag([-2, 3, 4, 1])).to_filename(tmp_path / "scan.hdr")
    write_scan(read_scan(tmp_path / "scan.hdr").derived("unchanged", {}), tmp_path / "out.hdr")
    files = snapshot(tmp_path)
    assert files["out.img"] == files["scan.img"]
    assert files["out.hdr"].replace(b"holdstill unchanged", bytes(19)) == files["scan.hdr"]


@pytest.mark.parametrize("name", HEADER_NAMES)
def test_an_existing_data_file_is_kept_and_no_header_is_written(tmp_path, name):
    scan = read_scan(save_pair(tmp_path / "input" / name))
    write_scan(scan, tmp_path / name)
    (tmp_path / name).unlink()
    files_before = snapshot(tmp_path)
    with pytest.raises(HoldstillError, match="exists already"):
        write_scan(scan, tmp_path / name)
    assert snapshot(tmp_path) == files_before


def test_the_data_file_of_the_input_is_never_replaced(tmp_path):
    header = save_pair(tmp_path / "scan.mhd").rename(tmp_path / "renamed.mhd")
    files_before = snapshot(tmp_path)
    with pytest.raises(HoldstillError, match=r"scan\.raw: the output would replace the input"):
        write_scan(read_scan(header), tmp_path / "scan.mhd", overwrite=True)
    assert snapshot(tmp_path) == files_before
