import json

import nibabel as nib
import numpy as np
import pytest
from support.scans import phantom

import holdstill

CLEAN = phantom((32, 32, 24))


def test_a_reference_stored_in_another_orientation_is_compared_in_place():
    reference = nib.Nifti1Image(CLEAN, np.diag([1, 2, 3, 1]))
    image = nib.Nifti1Image(CLEAN * 1.1, reference.affine).as_reoriented([[1, -1], [2, 1], [0, 1]])
    (scores,) = holdstill.evaluate(image, reference)
    assert scores.percentage_error == pytest.approx(10, abs=1e-3)


def test_equal_images_give_valid_json():
    (scores,) = holdstill.evaluate(CLEAN, CLEAN, voxel_size=1)
    record = json.loads(json.dumps(scores.record(), allow_nan=False))
    assert (record["percentage_error"], record["psnr"]) == (0, None)


def test_a_reference_elsewhere_needs_registration_which_finds_the_shift():
    shifted = np.diag([3.0, 3, 3, 1])
    shifted[:3, 3] = [2, -3, 1]
    image, rescan = nib.Nifti1Image(CLEAN, np.diag([3, 3, 3, 1])), nib.Nifti1Image(CLEAN, shifted)
    with pytest.raises(holdstill.HoldstillError, match="--register"):
        holdstill.evaluate(image, rescan)
    (scores,) = holdstill.evaluate(image, rescan, register=True)
    assert scores.shift_mm == pytest.approx([2, -3, 1], abs=0.3)
