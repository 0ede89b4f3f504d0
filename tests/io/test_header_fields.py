"""Header fields that change the geometry or the encoding."""

import nibabel as nib
import nrrd
import numpy as np
import pytest
from support.scans import phantom, save_pair

from holdstill.errors import HoldstillError
from holdstill.io import read_scan, write_scan


def save_nrrd(path, units_line, **geometry):
    nrrd.write(str(path), phantom(), geometry)
    path.write_bytes(path.read_bytes().replace(b"\n\n", b"\n" + units_line + b"\n\n", 1))
    return path


@pytest.mark.parametrize(
    ("unit", "millimetres"),
    [
        (b"microns", 0.001),
        (b"um", 0.001),
        ("\N{MICRO SIGN}m".encode(), 0.001),
        ("\N{MICRO SIGN}m".encode("latin-1"), 0.001),
        ("\N{GREEK SMALL LETTER MU}m".encode(), 0.001),
        (b"cm", 10),
        (b"Meters", 1000),
        (b"mm", 1),
        (b"", 1),
    ],
)
def test_nrrd_space_units_scale_the_spacing_and_the_origin(tmp_path, unit, millimetres):
    units_line = b"space units:" + b' "%s"' % unit * 3
    geometry = {"space": "RAS", "space directions": np.diag([2, 3, 4]), "space origin": [5, 6, 7]}
    scan = read_scan(save_nrrd(tmp_path / "scan.nrrd", units_line, **geometry))
    expected = np.array([[2, 0, 0, 5], [0, 3, 0, 6], [0, 0, 4, 7]]) * millimetres
    np.testing.assert_allclose(scan.volumes[0].affine[:3], expected)
    write_scan(scan, tmp_path / "output.nrrd")
    assert units_line in (tmp_path / "output.nrrd").read_bytes()


def test_nrrd_units_apply_to_each_axis(tmp_path):
    path = save_nrrd(tmp_path / "scan.nrrd", b'units: "um" "mm" "cm"', spacings=[500, 1, 0.2])
    assert read_scan(path).volumes[0].spacing == pytest.approx((0.5, 1, 2))
    path = save_nrrd(tmp_path / "scan.nrrd", b'units: "ppm" "mm" "cm"', spacings=[1, 1, 1])
    with pytest.raises(HoldstillError, match="the length unit 'ppm' is not"):
        read_scan(path)


def test_metaimage_distance_units(tmp_path):
    path = save_pair(tmp_path / "scan.mha")
    path.write_bytes(path.read_bytes().replace(b"DimSize", b"DistanceUnits = cm\nDimSize"))
    assert read_scan(path).volumes[0].spacing == (10, 15, 20)


@pytest.mark.parametrize(("true", "false"), [(b"1", b"0"), (b"true", b"false"), (b"T", b"F")])
def test_metaimage_boolean_spellings(tmp_path, true, false):
    path = save_pair(tmp_path / "scan.mha", is_compressed=True)
    content = path.read_bytes().replace(b"= True", b"= " + true).replace(b"= False", b"= " + false)
    path.write_bytes(content)
    write_scan(read_scan(path), tmp_path / "output.mha")
    np.testing.assert_array_equal(read_scan(tmp_path / "output.mha").volumes[0].stored, phantom())


@pytest.mark.parametrize("flag", [0, -1])
def test_mgh_without_good_ras_flag_is_lia(tmp_path, flag):
    content = bytearray(nib.MGHImage(phantom(), np.diag([2, 3, 4, 1])).to_bytes())
    content[28:30] = flag.to_bytes(2, "big", signed=True)
    (tmp_path / "scan.mgh").write_bytes(content)
    scan = read_scan(tmp_path / "scan.mgh")
    expected = [[-1, 0, 0, 10], [0, 0, 1, -3], [0, -1, 0, 9], [0, 0, 0, 1]]
    np.testing.assert_array_equal(scan.volumes[0].affine, expected)
    write_scan(scan, tmp_path / "output.mgh")
    assert (tmp_path / "output.mgh").read_bytes() == content
