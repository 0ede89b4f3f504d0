import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.heads import head

import holdstill
from holdstill.correction import estimate, pipeline, proposals, recover
from holdstill.correction.grid import blur, resize
from holdstill.correction.proposals import Jumps
from holdstill.correction.siblings import SharedCorrection
from holdstill.metrics.fidelity import percentage_error
from holdstill.networks import devices
from holdstill.physics.frame import Frame
from holdstill.physics.scanner import Scanner
from holdstill.physics.simulation import simulate

SPACING = (2.0, 1.75, 2.0)
POSE = [2.0, -2.5, 1.5, 3.0, -2.0, 2.5]
ROUNDING = 0.3
"""Percent. Networks that run in bfloat16 round differently at another scale."""
STORAGE = ROUNDING if devices.has_bfloat16(torch.device("cpu")) else 0.05


def jump(still, axis="AP", line=12, noise=0.005):
    lines = still.shape[("LR", "AP", "SI").index(axis)]
    trace = np.zeros((lines, 6))
    trace[lines // 2 + line :] = POSE
    return simulate(still, SPACING, motion=trace, phase_axis=axis, noise=noise, seed=0)


@pytest.fixture(scope="module")
def moved(still):
    return jump(still)


@pytest.fixture(scope="module")
def corrected(moved, model):
    return pipeline.correct(moved.moved, SPACING, model)


@pytest.fixture(scope="module")
def cleaned(moved, model):
    return pipeline.correct(moved.moved, SPACING, model, fast=True)


def left(image, simulation):
    return percentage_error(image, simulation.still) / percentage_error(
        simulation.moved, simulation.still
    )


def test_a_jump_is_found_and_undone(moved, corrected):
    image, outcome = corrected
    assert left(image, moved) < 0.55
    assert outcome.after.estimated_error < outcome.before.estimated_error
    assert outcome.motion.phase_axis == "AP"
    found = outcome.motion.poses[1:]
    errors = [np.abs(poses - moved.motion.poses[1:]) for poses in (found, found[::-1])]
    assert min(error.max() for error in errors) < 0.2


def with_partial_fourier(still, share, trace):
    scanner = Scanner(partial_fourier=share)
    return simulate(
        still, SPACING, motion=trace, phase_axis="AP", noise=0.005, scanner=scanner, seed=0
    )


@pytest.mark.parametrize("share", [5 / 8, 6 / 8, 7 / 8])
def test_partial_fourier_is_not_taken_for_a_jump(model, share):
    scan = with_partial_fourier(head((64, 160, 48)), share, np.zeros((160, 6))).moved
    image, outcome = pipeline.correct(scan, SPACING, model)
    assert (outcome.before.grade, outcome.decisions) == (1, ())
    assert image is scan


def test_strong_partial_fourier_is_not_restored(model):
    scan = with_partial_fourier(head((64, 128, 48)), 5 / 8, np.zeros((128, 6))).moved
    image, _ = pipeline.correct(scan, SPACING, model, fast=True)
    assert image is scan


def test_a_nod_still_shows_beside_partial_fourier(still, model):
    trace = np.zeros((96, 6))
    trace[48 + 10 : 48 + 14] = [0, 1.5, 2, 4, 0, 0]
    nodded = with_partial_fourier(still, 7 / 8, trace)
    image, _ = pipeline.correct(nodded.moved, SPACING, model, axes=["AP"])
    assert left(image, nodded) < 0.7


@pytest.mark.parametrize("line", [14, 24, 36])
def test_a_jump_is_not_taken_for_partial_fourier(still, model, line):
    _, outcome = pipeline.correct(jump(still, line=line).moved, SPACING, model, axes=["AP"])
    assert outcome.motion is not None
    assert outcome.before.grade > 1


def test_a_nod_is_found_and_undone(still, model):
    trace = np.zeros((96, 6))
    trace[48 + 18 : 48 + 22] = [0, 1.5, 2, 4, 0, 0]
    nodded = simulate(still, SPACING, motion=trace, phase_axis="AP", noise=0.005, seed=0)
    image, outcome = pipeline.correct(nodded.moved, SPACING, model, axes=["AP"])
    assert left(image, nodded) < 0.55
    assert [decision.lines for decision in outcome.decisions if decision.accepted] == [(18, 21)]


@pytest.mark.parametrize("axis", ["LR", "AP", "SI"])
def test_the_phase_axis_is_found(still, model, axis):
    assessment = pipeline.assess(jump(still, axis, 8).moved, SPACING, model)
    assert (assessment.phase_axis, assessment.grade > 1) == (axis, True)


def test_a_still_scan_is_the_same_object(moved, model):
    image, outcome = pipeline.correct(moved.still, SPACING, model)
    assert image is moved.still
    assert not outcome.changed


def test_a_pose_is_kept_only_in_the_lines_that_echo_it(still, model, monkeypatch):
    """Marching that fails to notice the head's return must not spoil the lines after it."""
    trace = np.zeros((96, 6))
    trace[48 + 20 : 48 + 30] = POSE
    case = simulate(still, SPACING, motion=trace, phase_axis="AP", noise=0.005, seed=0)
    march = estimate.find_jumps

    def stuck(state, start, *arguments):
        march(state, start, *arguments)
        if start < 25:
            state.pairs[30:] = state.pairs[25].clone()

    monkeypatch.setattr(estimate.brief, "find_nods", lambda scene, _: torch.zeros(48, 2, 6))
    monkeypatch.setattr(estimate, "find_jumps", stuck)
    image, outcome = pipeline.correct(case.moved, SPACING, model, axes=["AP"])
    moved_lines = np.abs(np.flatnonzero(outcome.motion.poses.any(1)) - 48)
    assert moved_lines.max() < 33
    assert left(image, case) < 0.8


def test_volumes_of_one_acquisition_are_changed_alike(still, moved, model):
    """The later echo has another contrast and another scale."""
    shared = SharedCorrection()
    first, led = pipeline.correct(moved.moved, SPACING, model, axes=["AP"], shared=shared)
    echo = jump(0.5 * still * (1.2 - 0.6 * still))
    second, followed = pipeline.correct(echo.moved, SPACING, model, shared=shared)
    np.testing.assert_array_equal(followed.motion.poses, led.motion.poses)

    def ratio_error(early, late):
        return (late / early - echo.still / moved.still)[still > 0.4].abs().mean()

    assert ratio_error(first, second) < 0.7 * ratio_error(moved.moved, echo.moved)
    # A phase of a dynamic series did not move with the others.
    assert pipeline.correct(moved.still, SPACING, model, shared=shared)[0] is moved.still


def test_fast_cleans_without_poses(moved, cleaned):
    image, outcome = cleaned
    assert left(image, moved) < 0.99
    assert outcome.motion is None


def stored_otherwise(voxels, order, flips, scale, **options):
    """Correct the scan from a file's point of view, and undo the differences in storing it."""
    image = nib.Nifti1Image(voxels.numpy() * np.float32(scale), np.diag([*SPACING, 1]))
    stored = image.as_reoriented(np.stack([order, flips], 1))
    result = nib.as_closest_canonical(holdstill.correct(stored, device="cpu", **options).image)
    return torch.from_numpy(result.get_fdata(dtype="f4") / np.float32(scale))


@settings(max_examples=5)
@given(
    order=st.permutations(range(3)),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 3),
    decades=st.floats(-6, 6),
)
def test_cleaning_commutes_with_flips_axis_order_and_scale(moved, cleaned, order, flips, decades):
    image = stored_otherwise(moved.moved, order, flips, 10**decades, fast=True)
    assert percentage_error(image, cleaned[0]) < STORAGE


def test_undoing_motion_commutes_with_flips_axis_order_and_scale(moved, corrected):
    image = stored_otherwise(moved.moved, (2, 0, 1), (-1, 1, -1), 737.0)
    assert percentage_error(image, corrected[0]) < STORAGE


def test_both_precisions_undo_the_same_motion(moved, corrected, model, monkeypatch):
    if not devices.has_bfloat16(moved.moved.device):
        pytest.skip("this CPU has single precision only")
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    image, _ = pipeline.correct(moved.moved, SPACING, model)
    assert 0 < percentage_error(image, corrected[0]) < ROUNDING


def test_masked_voxels_stay_zero_and_none_turns_negative(moved, model, still):
    masked = moved.moved * (still > 0.02)
    image, outcome = pipeline.correct(masked, SPACING, model, axes=["AP"], fast=True)
    assert outcome.changed
    assert not image[masked == 0].any()
    assert image.min() == 0


def test_a_thin_volume_is_too_small_to_judge(still, model):
    _, outcome = pipeline.correct(still[:, :, 30:34], SPACING, model)
    assert (outcome.before, outcome.changed) == (None, False)


def test_two_nods_that_overlap_in_a_line_are_told_apart(still, model):
    trace = np.zeros((96, 6))
    trace[48 + 14 : 48 + 19] = trace[48 - 21 : 48 - 17] = 0, 1.5, 1, 4.5, 0.4, 0.4
    nodded = simulate(still, SPACING, motion=trace, phase_axis="AP", noise=0.005, seed=0)
    image, outcome = pipeline.correct(nodded.moved, SPACING, model, axes=["AP"])
    assert outcome.motion.poses[[48 + 18, 48 - 18]].any(1).all()
    assert left(image, nodded) < 0.75


@pytest.mark.parametrize(("after", "kept"), [(0.5, True), (0.72, False)])
def test_a_short_movement_is_a_nod_only_if_the_damage_ends_with_it(after, kept):
    pairs, damage = torch.zeros(64, 2, 6), torch.full((64,), after)
    pairs[20:26, 0], pairs[40:, 1] = 1.0, 2.0
    sifted = estimate._without_false_nods(pairs, damage)
    assert bool(sifted[:40].any()) == kept
    assert torch.equal(sifted[40:], pairs[40:])


def test_noise_alone_is_not_judged(model):
    noise = torch.randn(64, 64, 16, dtype=torch.complex64, generator=torch.manual_seed(0)).abs()
    image, outcome = pipeline.correct(noise, (1.0, 1.0, 1.0), model)
    assert image is noise
    assert outcome.before is None


@pytest.mark.parametrize(("line", "most"), [(12, 1.0), (20, 0.8)])
def test_a_scan_that_was_skull_stripped_afterwards(still, model, line, most):
    """The march misses where the first of these jumps began, and would undo it the wrong way."""
    inside = blur((blur(still, SPACING, 4) > 0.1).float(), SPACING, 8) > 0.95
    case = jump(still, line=line)
    given, truth = case.moved * inside, case.still * inside
    image, outcome = pipeline.correct(given, SPACING, model, axes=["AP"])
    assert outcome.before.grade > 1
    assert percentage_error(image, truth) <= most * percentage_error(given, truth)
    assert not image[~inside].any()
    assert pipeline.correct(truth, SPACING, model)[0] is truth


def with_true_poses(case, model, monkeypatch, falsify=lambda pairs: None):
    def told(scene, *_):
        poses = Frame.along("AP", SPACING).poses(case.motion, scene.image.device)
        pairs = torch.stack([poses[48:], poses[1:49].flip(0)], 1)
        falsify(pairs)
        yield Jumps(scene, pairs, scene.image)

    monkeypatch.setattr(recover, "estimate", told)
    return pipeline.correct(case.moved, SPACING, model, axes=["AP"])


def test_a_rejected_movement_leaves_no_trace(moved, model, monkeypatch):
    def false_nod(pairs):
        pairs[3:5, 0] = torch.tensor([2, -1, 0.5, -5, 6, -7])

    alone, _ = with_true_poses(moved, model, monkeypatch)
    image, outcome = with_true_poses(moved, model, monkeypatch, false_nod)
    inversions = [one for one in outcome.decisions if one.stage == "inversion"]
    assert [one.lines for one in inversions if not one.accepted] == [(3, 4)]
    assert left(image, moved) < left(alone, moved) + 0.02


def test_inversion_does_not_amplify_much_noise(still, model, monkeypatch):
    noisy = jump(still, noise=0.06)
    image, _ = with_true_poses(noisy, model, monkeypatch)
    monkeypatch.setattr(proposals, "NOISY", 1)
    assert left(image, noisy) < left(with_true_poses(noisy, model, monkeypatch)[0], noisy) - 0.05


def test_thin_slices_with_far_finer_pixels_are_a_3d_scan(moved, model):
    shape = 2 * moved.moved.shape[0], 2 * moved.moved.shape[1], moved.moved.shape[2]
    given, truth = (resize(volume, shape).abs() for volume in (moved.moved, moved.still))
    image, _ = pipeline.correct(given, (1.0, 0.875, 2.0), model, axes=["AP"])
    assert percentage_error(image, truth) < 0.65 * percentage_error(given, truth)
