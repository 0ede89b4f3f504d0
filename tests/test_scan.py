from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest

from holdstill.scan import Volume

ORIENTATIONS = [
    np.eye(4)[:, [*order, 3]] * [*np.multiply(signs, [1, 2, 3]), 1]
    for order in permutations(range(3))
    for signs in product((1, -1), repeat=3)
]


def test_every_orientation_turns_to_ras_as_nibabel_does_and_back():
    stored = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    for affine in ORIENTATIONS:
        volume = Volume(stored, affine, slope=np.array([1.0, 2, 3, 4]), intercept=-5.0)
        image = nib.as_closest_canonical(nib.Nifti1Image(stored * volume.slope - 5, affine))
        np.testing.assert_array_equal(volume.voxels(), image.get_fdata())
        np.testing.assert_allclose(volume.ras_affine, image.affine)
        assert volume.spacing == image.header.get_zooms()
        np.testing.assert_array_equal(volume.with_voxels(volume.voxels()).stored, stored)


@pytest.mark.parametrize(
    ("dtype", "stored_range", "expected"),
    [
        (np.uint8, None, [0, 3, 255]),
        (np.uint16, (0, 4095), [0, 3, 4095]),
        (np.int32, None, [-9, 3, 2**31 - 1]),
    ],
)
def test_new_values_are_rounded_and_clipped_not_wrapped(dtype, stored_range, expected):
    volume = Volume(np.zeros((1, 1, 3), dtype), np.eye(4), stored_range=stored_range)
    changed = volume.with_voxels(np.array([[[-9, 2.6, 1e12]]], np.float32))
    assert changed.stored.ravel().tolist() == expected


def test_values_that_are_not_finite_are_filled_and_put_back():
    volume = Volume(np.array([[[1, np.nan, -np.inf]]]), np.eye(4))
    assert volume.finite_voxels().ravel().tolist() == [1, 0, 0]
    changed = volume.with_voxels(np.full((1, 1, 3), 7, np.float32))
    np.testing.assert_array_equal(changed.stored.ravel(), [7, np.nan, -np.inf])
