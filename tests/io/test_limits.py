"""Input past a limit is refused in a process whose address space is capped."""

import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from support.scans import save_nifti

from holdstill.io import find_scans, limits, read_scan
from holdstill.io.sizes import claimed_shape

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_AS")

READ_WITH_MEMORY_CAP = """
import resource, sys, psutil
from holdstill.errors import HoldstillError
from holdstill.io import read_scan

cap_bytes = psutil.Process().memory_info().vms + 2**26
resource.setrlimit(resource.RLIMIT_AS, (cap_bytes, cap_bytes))
try:
    read_scan(sys.argv[1])
except HoldstillError as error:
    print(error)
"""


def read_with_memory_cap(path):
    """Return the error message of `read_scan`, which may allocate 64 MiB."""
    command = [sys.executable, "-c", READ_WITH_MEMORY_CAP, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def save_zeros(path, shape):
    """Write an 8-bit image in the format of `path`, with at most 128 MiB of voxels."""
    sizes = " ".join(map(str, shape))
    voxels = gzip.compress(bytes(2**20)) * 128
    if path.suffix == ".nrrd":
        header = f"NRRD0005\ntype: uint8\ndimension: 4\nsizes: {sizes}\nspacings: 1 1 1 nan\n"
        content = f"{header}encoding: gzip\n\n".encode() + voxels
    elif path.suffix == ".mha":
        header = f"DimSize = {sizes}\nElementType = MET_UCHAR\nCompressedData = True\n"
        content = f"{header}ElementDataFile = LOCAL\n".encode() + voxels
    else:
        is_mgh = path.suffix == ".mgz"
        header = nib.MGHImage.header_class() if is_mgh else nib.Nifti2Header()
        header.set_data_dtype(np.uint8)
        header.set_data_shape(shape)
        content = gzip.compress(header.binaryblock.ljust(284 if is_mgh else 544, b"\0")) + voxels
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["scan.nii.gz", "scan.mgz", "scan.nrrd", "scan.mha"])
def test_sixteen_million_tiny_volumes(tmp_path, name):
    path = save_zeros(tmp_path / name, (2, 2, 2, 2**24))
    assert "has 16,777,216 volumes; the limit is 4,096" in read_with_memory_cap(path)
    assert claimed_shape(*find_scans(path)) == ()


def test_one_volume_with_millions_of_tiny_slices(tmp_path):
    path = save_zeros(tmp_path / "scan.nii.gz", (2, 2, 2**25))
    assert "33,554,432 voxels along one axis; the limit is" in read_with_memory_cap(path)


def test_a_nrrd_whose_data_expands_beyond_its_header(tmp_path):
    path = save_zeros(tmp_path / "scan.nrrd", (2, 2, 2, 1))
    header, _, _ = path.read_bytes().partition(b"\n\n")
    path.write_bytes(header + b"\n\n" + gzip.compress(bytes(2**27), compresslevel=1))
    assert "has more data than its header describes" in read_with_memory_cap(path)


def test_the_largest_volume_count_is_read(tmp_path):
    path = save_zeros(tmp_path / "scan.nii.gz", (2, 2, 2, limits.MAX_VOLUME_COUNT))
    assert len(read_scan(path).volumes) == limits.MAX_VOLUME_COUNT


def test_eleven_hundred_nested_directories(tmp_path):
    directories = [tmp_path.joinpath(*"d" * depth) for depth in range(1, 1101)]
    for directory in directories:
        directory.mkdir()
    try:
        assert "65 directories below the input; the limit is 64" in read_with_memory_cap(tmp_path)
        path = save_nifti(directories[limits.MAX_DIRECTORY_DEPTH - 1] / "scan.nii")
        locations = [scan.location for scan in find_scans(tmp_path)]
        assert locations == [directories[limits.MAX_DIRECTORY_DEPTH], path]
    finally:
        for directory in reversed(directories[limits.MAX_DIRECTORY_DEPTH :]):
            directory.rmdir()
