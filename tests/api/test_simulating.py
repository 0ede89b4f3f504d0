import nibabel as nib
import numpy as np
import pytest
from support.scans import dicom_slices, phantom, save_dicom, save_nifti

import holdstill
from holdstill.io.traces import POSE_COLUMNS

STILL = phantom((24, 32, 16))


@pytest.mark.parametrize(("motion", "order"), [("sudden", "centric"), ("breath", "linear")])
def test_the_written_trace_replays_the_scan(tmp_path, motion, order):
    source = save_nifti(tmp_path / "still.nii", STILL)
    first = holdstill.simulate(
        source, tmp_path / "first.nii", motion=motion, order=order, phase_axis="LR", seed=3
    )
    again = holdstill.simulate(source, motion=tmp_path / "first_motion.tsv")
    moved = nib.load(tmp_path / "first.nii").get_fdata()
    assert np.abs(moved - STILL).max() > 10
    np.testing.assert_allclose(again.image.get_fdata(), moved, atol=0.05)
    assert again.motion.phase_axis == first.motion.phase_axis == "LR"


def test_a_drawn_seed_makes_the_same_scan_again():
    first = holdstill.simulate(STILL, voxel_size=2, noise=0.02)
    again = holdstill.simulate(STILL, voxel_size=2, noise=0.02, seed=first.seed)
    np.testing.assert_array_equal(again.image, first.image)


def test_motion_is_anatomical_whatever_the_order_of_the_axes_in_the_file(tmp_path):
    (tmp_path / "trace.tsv").write_text(
        "\t".join(POSE_COLUMNS) + "\n" + "3\t0\t1\t2\t0\t0\n" + "0\t0\t0\t0\t0\t0\n" * 2
    )
    ras = nib.Nifti1Image(STILL, np.diag([1, 2, 3, 1]))
    turned = ras.as_reoriented([[2, -1], [0, 1], [1, -1]])
    expected, moved = (
        holdstill.simulate(image, motion=tmp_path / "trace.tsv").image for image in (ras, turned)
    )
    np.testing.assert_array_equal(nib.as_closest_canonical(moved).dataobj, expected.dataobj)


def test_dicom_moves_along_its_own_phase_axis_and_can_then_be_corrected(tmp_path):
    source = save_dicom(tmp_path / "in", dicom_slices(InPlanePhaseEncodingDirection="ROW"))
    assert holdstill.simulate(source, tmp_path / "moved").motion.phase_axis == "LR"
    assert holdstill.correct(tmp_path / "moved").source.mark == "simulated"


def test_an_unknown_motion_lists_the_known_ones():
    with pytest.raises(
        holdstill.HoldstillError, match="not one of realistic, sudden, nod, drift, breath"
    ):
        holdstill.simulate(STILL, voxel_size=1, motion="wobble")
