import nibabel as nib
import numpy as np
import pytest
import torch
from support import heads

import holdstill
from holdstill.correction import pipeline
from holdstill.correction.breathing import is_trunk
from holdstill.correction.workspace import Workspace
from holdstill.io.traces import read_trace
from holdstill.metrics.fidelity import percentage_error
from holdstill.physics.frame import Frame
from holdstill.physics.simulation import simulate

SPACING = (3.0, 2.5, 6.0)


@pytest.fixture(scope="module")
def trunk():
    return heads.trunk()


def breathed(still, axis):
    """The breath is held until just past the centre of k-space, and then drawn in two gasps."""
    lines = still.shape[("LR", "AP").index(axis)]
    depth = np.interp(np.arange(lines) - lines // 2, [7, 9, 17, 19, 30, 34], [0, 0.6, 0.6, 1, 1, 0])
    trace = depth[:, None] * [0, 5, -11, 0, 0, 0]
    return simulate(still, SPACING, motion=trace, phase_axis=axis, deform=True, noise=0.005, seed=0)


@pytest.mark.parametrize("axis", ["AP", "LR"])
def test_a_failed_breath_hold_is_undone_along_either_axis(trunk, axis, tmp_path):
    case = breathed(trunk, axis)
    result = holdstill.correct(
        case.moved, tmp_path / "out.nii", voxel_size=SPACING, phase_axis=axis, device="cpu"
    )
    errors = [percentage_error(image, case.still) for image in (case.moved, result.image)]
    assert errors[1] < 0.93 * errors[0]
    assert result.motion.deform
    assert read_trace(result.outputs.trace).deform


def test_breathing_alike_on_both_sides_is_graded_by_its_error(trunk, model):
    depth = np.interp(np.arange(112) - 56, [-9, -7, 5, 7, 18, 20], [1, 0, 0, 0.7, 0.7, 1])
    trace = depth[:, None] * [0, 5, -11, 0, 0, 0]
    case = simulate(trunk, SPACING, motion=trace, phase_axis="AP", deform=True, noise=0.005, seed=0)
    error = percentage_error(case.moved, case.still)
    found = pipeline.assess(case.moved, SPACING, model, axes=["AP"])
    assert found.estimated_error == pytest.approx(error, rel=0.35)
    assert pipeline.assess(case.still, SPACING, model, axes=["AP"]).grade == 1


@pytest.mark.parametrize("fast", [False, True])
def test_correcting_reports_the_grade_that_assessing_does(trunk, model, fast):
    moved = breathed(trunk, "AP").moved
    _, outcome = pipeline.correct(moved, SPACING, model, axes=["AP"], fast=fast)
    found = pipeline.assess(moved, SPACING, model, axes=["AP"])
    assert outcome.before.estimated_error == found.estimated_error
    assert (outcome.after.estimated_error < found.estimated_error) == outcome.changed


def test_fat_fraction_and_enhancement_survive(trunk):
    """Water, fat and a later phase that was held still, in one file."""
    fraction = (0.9 - trunk).clamp(0.05, 0.8)
    water, fat = (breathed(trunk * share, "AP") for share in (1 - fraction, fraction))
    later = 1.6 * water.still
    given = torch.stack([water.moved, fat.moved, later], -1)
    image = nib.Nifti1Image(given.numpy(), np.diag([*SPACING, 1]))
    result = holdstill.correct(image, phase_axis="AP", device="cpu")
    found, body = torch.from_numpy(result.image.get_fdata(dtype="f4")), trunk > 0.3

    def fraction_error(volumes):
        truth = fat.still / (water.still + fat.still)
        return (volumes[..., 1] / volumes[..., :2].sum(-1) - truth)[body].abs().mean()

    def enhancement_error(volumes):
        return abs(volumes[body][:, 2].mean() / volumes[body][:, 0].mean() - 1.6)

    np.testing.assert_array_equal(result.outcomes[0].motion.poses, result.outcomes[1].motion.poses)
    assert torch.equal(found[..., 2], later)
    assert fraction_error(found) < 0.9 * fraction_error(given)
    assert enhancement_error(found) < enhancement_error(given)


def test_a_head_on_wide_shoulders_is_no_trunk(trunk, still):
    def space(volume, spacing):
        return Workspace.of(volume, Frame.along("AP", spacing), 1.0)

    with_shoulders = torch.nn.functional.pad(still, [0, 0, 0, 0, 40, 40])
    with_shoulders[:, 30:70, :14] = 0.7
    assert not is_trunk(space(with_shoulders, (2.0, 2.0, 2.0)))
    assert is_trunk(space(trunk, SPACING))
