import numpy as np
import pytest
import torch

from holdstill.correction import differences, fringes, predict
from holdstill.correction.brief import find_nods
from holdstill.correction.central import take_missed_jump
from holdstill.correction.estimate import RESTLESS
from holdstill.correction.grid import resize
from holdstill.correction.invert import invert
from holdstill.correction.marching import March
from holdstill.correction.proposals import Jumps, Wandering
from holdstill.correction.scene import Scene, conjugate_gradients
from holdstill.correction.stretches import split, true_runs
from holdstill.correction.tracking import track
from holdstill.correction.verify import verify_motion
from holdstill.correction.workspace import Workspace
from holdstill.networks.predictor import Task
from holdstill.physics import chunks
from holdstill.physics.acquisition import Acquisition
from holdstill.physics.frame import Frame
from holdstill.physics.poses import compose, inverse

SPACING = (2.0, 2.0, 2.0)


@pytest.fixture(scope="module")
def body(still):
    return Frame.along("AP", SPACING).enter(still)


def acquired(body, pairs):
    return Scene(Scene(body, SPACING).acquisition(pairs)(body).abs(), SPACING)


@pytest.mark.parametrize("way", [lambda pose: pose, inverse])
def test_a_central_jump_s_start_and_way_are_found_from_its_difference(body, model, way):
    pose, pairs = torch.tensor([3, -2, 2.5, 1.5, -1, 2.0]), torch.zeros(48, 2, 6)
    pairs[4:, 0] = pose
    march = March(acquired(body, pairs), model.predictor)
    assert take_missed_jump(march, [differences.Difference(way(pose), range(48))]) == 5
    torch.testing.assert_close(march.pairs[:5], pairs[:5], atol=1e-4, rtol=0)


def test_no_central_jump_is_found_in_a_still_scene(body, model):
    difference = differences.Difference(torch.tensor([3, -2, 2.5, 1.5, -1, 2.0]), range(48))
    assert take_missed_jump(March(Scene(body, SPACING), model.predictor), [difference]) is None


def test_resizing_keeps_a_wave_and_its_phase():
    def wave(size):
        return (2 * torch.pi * 3 * torch.arange(size) / size + 0.4).cos().expand(2, 2, -1)

    for size in (9, 16, 41):
        torch.testing.assert_close(resize(wave(20), (2, 2, size)), wave(size), atol=1e-5, rtol=0)


def test_conjugate_gradients_solve_in_as_many_steps_as_unknowns():
    matrix = torch.tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
    target = torch.tensor([1.0, -2, 3])
    torch.testing.assert_close(matrix @ conjugate_gradients(matrix.mv, target, 3), target)


def test_known_poses_invert(body):
    poses = torch.zeros(96, 6)
    poses[60:] = torch.tensor([2, -1, 2, 3, 1, -2.0])
    acquisition = Acquisition(body.shape, SPACING, poses)
    measured = acquisition(body).abs()
    found, image = invert(measured, acquisition, measured, 11)
    assert (found - body).norm() < 0.55 * (measured - body).norm()
    torch.testing.assert_close(image, acquisition(found), atol=1e-4, rtol=0)


def test_inversion_is_the_same_in_any_number_of_pieces(body, monkeypatch):
    poses = torch.zeros(96, 6)
    poses[60:] = torch.tensor([2, -1, 2, 3, 1, -2.0])
    measured, found = Acquisition(body.shape, SPACING, poses)(body).abs(), []
    for samples in (body.numel(), 5 * body[0].numel()):
        monkeypatch.setitem(chunks.CHUNK_SAMPLES, "cpu", samples)
        found.append(invert(measured, Acquisition(body.shape, SPACING, poses), measured, 3)[0])
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)


def test_fringes_measure_the_difference_of_the_poses(body):
    pairs = torch.zeros(48, 2, 6)
    pairs[8:, 0] = torch.tensor([3, -2, 1, 1.5, -1, 2.0])
    bands = fringes.bands_of(acquired(body, pairs))
    halves, _ = fringes.follow(bands)
    expected = compose(pairs[20, 0], inverse(pairs[20, 1])) / 2
    found = halves[9] * (halves[9] @ expected).sign()
    np.testing.assert_allclose(found, expected, atol=0.25)
    still_band = fringes.bands_of(Scene(body, SPACING))[9]
    assert still_band.evidence(found[None]) < still_band.chance < bands[9].evidence(found[None])


@pytest.mark.parametrize("pose", [[4, -3, 1, -1, 1.5, 3.0], [0.5, 2, 5.5, 2, -2, 0.5]])
def test_bands_together_give_a_large_jump_exactly_and_say_where_it_holds(body, pose):
    pairs = torch.zeros(48, 2, 6)
    pairs[20:, 0] = torch.tensor(pose)
    bands = fringes.bands_of(acquired(body, pairs))
    pooled, unexplained = differences.pool(bands, fringes.follow(bands)[0])
    found = max(pooled, key=lambda difference: difference.lines.stop)
    either_way = torch.stack([pairs[20, 0], inverse(pairs[20, 0])])
    assert (either_way - found.movement).abs().amax(1).min() < 0.4
    assert 10 < found.lines.start <= 20
    assert found.lines.stop >= 48
    assert unexplained < RESTLESS


def test_tracking_follows_the_mean_of_the_two_poses(body, model):
    ramp = ((torch.arange(48) - 8) / 16).clamp(0, 1)[:, None]
    mean = ramp * torch.tensor([1.0, -0.8, 0.6, 0.8, -1.0, 1.0])
    half = ramp * torch.tensor([0.6, 0.6, -0.5, 0.5, 0.6, -0.6])
    scene = acquired(body, torch.stack([mean + half, mean - half], 1))
    found = track(scene, half, model.predictor, lambda done: None).pairs.mean(1)
    assert (found - mean)[16:36].norm() < 0.6 * mean[16:36].norm()


def test_nods_are_found_by_their_dips_and_a_still_scan_has_none(body, model):
    pairs = torch.zeros(48, 2, 6)
    pairs[6:9, 0] = pairs[20:24, 1] = torch.tensor([2, 0, 1.5, 0, 4, 0])
    found = find_nods(acquired(body, pairs), model.predictor)
    assert true_runs(found.flatten(1).any(1)) == [range(6, 9), range(20, 24)]
    np.testing.assert_allclose(found[21, 0], pairs[21, 1], atol=0.5)
    assert not find_nods(Scene(body, SPACING), model.predictor).any()


def test_tracking_that_barely_helps_the_inner_lines_is_not_applied(body):
    proposal = Wandering(Scene(body, SPACING), torch.ones(48, 2, 6), 40)
    assert [proposal.strength([share, 0.8]) for share in (1.1, 0.99, 0.9)] == [0, 0, 1]
    assert 0 < proposal.strength([0.97]) < 0.3


def test_a_stretch_splits_into_nearly_equal_parts():
    assert split(range(3, 14), 4) == [range(3, 6), range(6, 10), range(10, 14)]


def test_the_predictor_changes_only_weighted_lines_and_tiles_agree(body, model, monkeypatch):
    missing = (torch.arange(48) >= 10) & (torch.arange(48) < 14)
    whole = predict.fill(body, missing, model.predictor)
    spectrum, truth = torch.fft.rfft(whole)[..., :48], torch.fft.rfft(body)[..., :48]
    assert (spectrum - truth)[..., ~missing].abs().max() < 1e-3
    assert (spectrum - truth)[..., missing].norm() < 0.7 * truth[..., missing].norm()

    in_one = predict.predict(body, missing / 2, Task.DENOISE, model.predictor) - body
    monkeypatch.setattr(predict, "TILE_VOXELS", body.numel() // 2)
    tiled = predict.predict(body, missing / 2, Task.DENOISE, model.predictor) - body
    assert (tiled - in_one).norm() < 0.05 * in_one.norm()


def test_a_zero_filled_scan_is_worked_on_without_its_empty_lines(still):
    volume = resize(still, (64, 192, 64))
    space = Workspace.of(volume, Frame.along("AP", (2.0, 1.0, 2.0)), 1.0)
    assert 90 <= space.body.shape[2] <= 98
    assert torch.equal(space.restore(space.body), volume)


@pytest.mark.parametrize("shape", [(40, 96, 64), (400, 96, 64), (64, 96, 400)])
def test_a_few_slices_of_a_workspace_are_those_of_its_body(still, shape):
    """Also where the slices, or the voxels within them, are too fine and are resampled."""
    spacing = tuple(2.0 * old / new for old, new in zip(still.shape, shape, strict=True))
    space = Workspace.of(resize(still, shape), Frame.along("AP", spacing), 0.9)
    torch.testing.assert_close(space[10:20], space.body[10:20])


@pytest.mark.parametrize("error", [0, 1.5])
def test_a_motion_holds_up_only_where_it_happened(body, model, error):
    pose = torch.tensor([3, -2, 1, 1.5, -1, 2.0])
    true, proposed = torch.zeros(2, 48, 2, 6)
    true[12:24, 0] = pose
    proposed[12:24, 0], proposed[32:44, 0] = pose + error, pose
    scene = acquired(body, true)
    proposal = Jumps(scene, proposed, scene.image)
    kept, decisions = verify_motion(proposal, model.predictor)
    assert [decision.accepted for decision in decisions] == [not error, False]
    assert true_runs(kept > 0) == ([] if error else [range(12, 24)])
