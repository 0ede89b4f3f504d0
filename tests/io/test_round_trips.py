"""Any orientation, data type and scale is read as other libraries read it, and comes back."""

import gzip

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.scans import phantom, save_nifti

from holdstill.io import read_scan, write_scan


@st.composite
def affines(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    affine = np.eye(4)
    turn = Rotation.from_rotvec(rng.normal(0, 2, 3)).as_matrix()
    affine[:3, :3] = turn * rng.uniform(0.4, 4, 3) * rng.choice([-1, 1], 3)
    affine[:3, 3] = rng.uniform(-100, 100, 3)
    return affine


def ramp(shape, dtype):
    return (np.arange(np.prod(shape)).reshape(shape) % 50 * 2).astype(dtype)


def halved(scan):
    voxels = {index: volume.voxels() / 2 for index, volume in enumerate(scan.volumes)}
    return scan.derived("corrected", voxels)


@given(
    affine=affines(),
    kind=st.sampled_from([nib.Nifti1Image, nib.Nifti2Image]),
    dtype=st.sampled_from(["u1", "i1", "<i2", ">i2", "<u2", "<i4", "<f4", ">f4", "<f8"]),
    scale=st.sampled_from([(1, 0), (0.25, 0), (3.5, -700)]),
    extra=st.sampled_from([(), (1,), (3,), (2, 2)]),
    name=st.sampled_from(["scan.nii", "scan.nii.gz"]),
)
def test_nifti_changes_only_in_its_voxels_and_mark(
    tmp_path_factory, affine, kind, dtype, scale, extra, name
):
    folder = tmp_path_factory.mktemp("nifti")
    stored = ramp((4, 5, 6, *extra), dtype)
    header = kind.header_class(endianness=">" if dtype[0] == ">" else "<")
    image = kind(stored, affine, header, dtype=dtype)
    image.header.set_slope_inter(*scale)
    image.header.set_qform(np.diag([1, 2, 3, 1]), "scanner")
    image.header["descrip"] = b"TE=3"
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"kept"))
    nib.save(image, folder / name)

    scan = read_scan(folder / name)
    last = len(scan.volumes) - 1
    edited = scan.derived("corrected", {last: scan.volumes[last].voxels() + 3 * scale[0]})
    write_scan(edited, folder / "out" / name)

    before, after = nib.load(folder / name), nib.load(folder / "out" / name)
    assert after.header["descrip"] == b"holdstill corrected; TE=3"
    after.header["descrip"] = b"TE=3"
    assert after.header.binaryblock == before.header.binaryblock
    assert after.header.extensions == before.header.extensions
    assert (after.dataobj.slope, after.dataobj.inter) == scale
    stored[(..., *[-1] * len(extra))] += 3
    np.testing.assert_array_equal(after.dataobj.get_unscaled(), stored)


@given(
    affine=affines(),
    name=st.sampled_from(["scan.nrrd", "scan.mha"]),
    dtype=st.sampled_from(["u1", "i2", "u2", "i4", "f4", "f8"]),
    compress=st.booleans(),
)
def test_nrrd_and_mha_agree_with_itk(tmp_path_factory, affine, name, dtype, compress):
    folder = tmp_path_factory.mktemp("itk")
    stored, lps = ramp((4, 5, 6), dtype), np.diag([-1, -1, 1, 1]) @ affine
    image = SimpleITK.GetImageFromArray(stored.T)
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetMetaData("Site", "north")
    SimpleITK.WriteImage(image, folder / name, compress)

    scan = read_scan(folder / name)
    np.testing.assert_allclose(scan.volumes[0].affine, affine, atol=1e-6)
    write_scan(halved(scan), folder / "out" / name)
    again = SimpleITK.ReadImage(folder / "out" / name)
    assert again.GetPixelID() == image.GetPixelID()
    assert again.GetMetaData("Site") == "north"
    assert again.GetDirection() == pytest.approx(image.GetDirection())
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(again).T, stored / 2)
    assert read_scan(folder / "out" / name).mark == "corrected"


def test_nrrd_whose_first_axis_lists_the_volumes(tmp_path):
    stored = ramp((2, 4, 5, 6), "i2")
    directions = np.vstack([np.full(3, np.nan), np.diag([1, 2, 3])])
    header = {"space": "RAS", "space directions": directions, "kinds": ["list", *["domain"] * 3]}
    nrrd.write(str(tmp_path / "in.nrrd"), stored, header)
    scan = read_scan(tmp_path / "in.nrrd")
    np.testing.assert_array_equal(scan.volumes[1].voxels(), stored[1])
    write_scan(halved(scan), tmp_path / "out.nrrd")
    np.testing.assert_array_equal(nrrd.read(str(tmp_path / "out.nrrd"))[0], stored // 2)


@pytest.mark.parametrize("name", ["scan.nrrd", "scan.mha"])
def test_echoes_that_itk_saved_as_a_fourth_dimension(tmp_path, name):
    stored = ramp((4, 5, 6, 2), "i2")
    image = SimpleITK.GetImageFromArray(stored.T, isVector=False)
    image.SetSpacing([1, 2, 3, 9])
    image.SetOrigin([5, 6, 7, 8])
    SimpleITK.WriteImage(image, tmp_path / name)
    scan = read_scan(tmp_path / name)
    expected = [[-1, 0, 0, -5], [0, -2, 0, -6], [0, 0, 3, 7], [0, 0, 0, 1]]
    np.testing.assert_array_equal(scan.volumes[1].affine, expected)
    write_scan(halved(scan), tmp_path / "out" / name)
    again = SimpleITK.ReadImage(tmp_path / "out" / name)
    assert (again.GetSpacing(), again.GetOrigin()) == (image.GetSpacing(), image.GetOrigin())
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(again).T, stored // 2)


@pytest.mark.parametrize(
    "geometry",
    [
        {"spacings": [1, 2, 3]},
        *(
            {"space": space, "space directions": np.diag([1, 2, 3]), "space origin": [5, 6, 7]}
            for space in ("RAS", "left-anterior-superior", "LPS", "scanner-xyz")
        ),
    ],
)
def test_nrrd_lies_where_itk_puts_it(tmp_path, geometry):
    nrrd.write(str(tmp_path / "scan.nrrd"), phantom(), geometry)
    SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "scan.nrrd"), tmp_path / "itk.nii")
    (volume,) = read_scan(tmp_path / "scan.nrrd").volumes
    np.testing.assert_array_equal(volume.affine, nib.load(tmp_path / "itk.nii").affine)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2"])
def test_nrrd_keeps_its_encoding_and_is_marked_once(tmp_path, encoding, dtype):
    stored = ramp((4, 5, 6, 2), dtype)
    header = {"spacings": [1, 1, 1, np.nan], "encoding": encoding, "derivation": "cropped"}
    nrrd.write(str(tmp_path / "0.nrrd"), stored, header)
    write_scan(read_scan(tmp_path / "0.nrrd").derived("simulated", {}), tmp_path / "1.nrrd")
    np.testing.assert_array_equal(nrrd.read(str(tmp_path / "1.nrrd"))[0], stored)
    write_scan(halved(read_scan(tmp_path / "1.nrrd")), tmp_path / "2.nrrd")
    voxels, written = nrrd.read(str(tmp_path / "2.nrrd"))
    np.testing.assert_array_equal(voxels, stored // 2)
    assert written["encoding"] == encoding
    assert written["derivation"] == "holdstill corrected; cropped"


@pytest.mark.parametrize("name", ["scan.nrrd", "scan.mha"])
@pytest.mark.parametrize("text", ["Hôpital, unità", "two\n\nparagraphs"])
def test_free_text_that_itk_wrote_comes_back(tmp_path, name, text):
    image = SimpleITK.GetImageFromArray(phantom())
    image.SetMetaData("Comment", text)
    SimpleITK.WriteImage(image, tmp_path / name)
    write_scan(halved(read_scan(tmp_path / name)), tmp_path / "out" / name)
    as_written = text.replace("\n", r"\n") if name.endswith(".nrrd") else text
    assert f"{as_written}\n".encode() in (tmp_path / "out" / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "pack"), [("scan.nii.gz", bytes), ("scan.nii", gzip.compress), ("scan.mgz", bytes)]
)
def test_compression_is_told_by_content_and_written_as_named(tmp_path, name, pack):
    kind = nib.MGHImage if name.endswith(".mgz") else nib.Nifti1Image
    (tmp_path / name).write_bytes(pack(kind(phantom(), np.eye(4)).to_bytes()))
    write_scan(read_scan(tmp_path / name), tmp_path / "out" / name)
    np.testing.assert_array_equal(nib.load(tmp_path / "out" / name).dataobj, phantom())


@given(affine=affines(), dtype=st.sampled_from(["u1", "i2", "i4", "f4"]))
def test_mgz_agrees_with_nibabel_and_keeps_its_history(tmp_path_factory, affine, dtype):
    folder = tmp_path_factory.mktemp("mgz")
    stored = ramp((4, 5, 6), dtype)
    history = (3).to_bytes(4, "big") + (12).to_bytes(8, "big") + b"mri_convert\0"
    content = nib.MGHImage(stored, affine).to_bytes() + history
    (folder / "in.mgz").write_bytes(gzip.compress(content))

    scan = read_scan(folder / "in.mgz")
    np.testing.assert_allclose(scan.volumes[0].affine, affine, atol=1e-4)
    write_scan(halved(scan), folder / "out.mgz")
    written = gzip.decompress((folder / "out.mgz").read_bytes())
    np.testing.assert_array_equal(nib.MGHImage.from_bytes(written).get_fdata(), stored / 2)
    assert history in written
    assert read_scan(folder / "out.mgz").mark == "corrected"


def test_voxel_sizes_in_metres_are_read_as_millimetres(tmp_path):
    image = nib.Nifti1Image(phantom(), np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "scan.nii")
    assert read_scan(tmp_path / "scan.nii").volumes[0].spacing == pytest.approx((1, 2, 3))


def test_equal_scans_give_equal_compressed_files(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "scan.nii"))
    for name in ("first.nii.gz", "second.nii.gz"):
        write_scan(scan, tmp_path / name)
    assert (tmp_path / "first.nii.gz").read_bytes() == (tmp_path / "second.nii.gz").read_bytes()
