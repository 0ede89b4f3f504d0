import numpy as np
import pytest
import torch
from support.scans import phantom

from holdstill.networks.predictor import Task
from holdstill.physics.lines import line_power
from holdstill.training import optimisers, slabs
from holdstill.training.objectives.drcyclegan import column_sum_loss, least_squares
from holdstill.training.objectives.predictor import line_prediction
from holdstill.training.scans import TrainingScan
from holdstill.training.slices import Slicer
from holdstill.training.stream import Stream
from holdstill.training.tasks import pose_tasks

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def scan_of(voxels, subject="a", axis="AP"):
    return TrainingScan(subject, voxels.half(), (1, 1, 1), (axis,))


def test_column_sums_forgive_any_shift_along_the_phase_axis_and_no_other():
    images = torch.rand(2, 1, 8, 32)
    assert column_sum_loss(images, 2 * images.roll(5, -1)) == pytest.approx(0, abs=1e-5)
    flat, dented = torch.ones(2, 2, 1, 8, 32)
    dented[0, 0, :3] = 0.5
    assert column_sum_loss(flat, dented) == pytest.approx(3 * 0.5 / 2)


def test_the_adversarial_loss_averages_its_scales():
    assert least_squares([torch.zeros(1, 1, 4, 4), torch.full((1, 1, 1, 1), 3.0)], 1.0) == 2.5


@pytest.mark.parametrize(("axis", "index"), [("LR", 0), ("AP", 1), ("SI", 2)])
def test_crops_keep_the_whole_of_the_true_phase_axis_last(axis, index):
    stripes = (torch.arange(40) % 2).float().expand(40, 40, 40).movedim(2, index)
    crops = Slicer((16, 48), CPU).alone(np.random.default_rng(0), scan_of(stripes, axis=axis))
    assert ((crops > 0).sum(-1) == 20).all()


def test_the_stream_draws_people_evenly_and_forgets_old_examples():
    scans = [scan_of(torch.ones(1), "often")] * 9 + [scan_of(torch.zeros(1), "once")]
    made = []

    def make(rng, scan):
        made.append(float(scan.voxels))
        return torch.full((1, 1), len(made))

    stream = Stream(scans, make, np.random.default_rng(0), capacity=4, reuse=2)
    for _ in range(600):
        stream.advance()
    assert np.mean(made) == pytest.approx(0.5, abs=0.08)
    assert len(made) == pytest.approx(300, abs=5)
    assert stream.draw(200).unique().tolist() == list(range(len(made) - 3, len(made) + 1))


@pytest.mark.parametrize("kind", [None, "sudden", "nod", "drift", "breath"])
def test_a_slab_differs_from_its_target_by_motion_alone(kind, monkeypatch):
    monkeypatch.setattr(slabs, "MOTION_SHARES", {kind: 1})
    rng, scan = np.random.default_rng(0), scan_of(torch.from_numpy(phantom((40, 48, 36))) / 900)
    pairs = torch.stack([slabs.make_slab(rng, scan, 48, CPU) for _ in range(6)])
    assert pairs.shape[2:] == slabs.slab_shape(48)
    error = float((pairs[:, 0] - pairs[:, 1]).norm() / pairs[:, 1].norm())
    assert error < 1e-5 if kind is None else 1e-3 < error < 0.5


def test_each_exercise_changes_what_its_task_says():
    still, damage = torch.rand(200, 2, 4, 64), torch.rand(200, 2, 32)
    moved = still + 0.1 * torch.randn_like(still)
    given, weights, task = pose_tasks(moved, still, damage, torch.tensor(0.3))
    cleaning, filling, denoising = (task == kind for kind in (Task.CLEAN, Task.FILL, Task.DENOISE))
    assert float(cleaning.float().mean()) == pytest.approx(0.3, abs=0.08)
    assert torch.equal(given[cleaning], moved[cleaning])
    assert torch.equal(weights[cleaning], damage[cleaning])
    assert weights[~cleaning].any(-1).all()
    assert (line_power(given) * weights)[filling].max() < 1e-8
    noise = line_power(given - still)[denoising]
    assert torch.equal(noise > 1e-8, weights[denoising].bool())


@pytest.mark.parametrize("gap", [False, True])
def test_r_squared_of_a_predictor_that_finds_half_the_amplitude_is_three_quarters(gap):
    slab = torch.rand(1, 4, 8, 64)
    half_right = line_prediction(lambda given, *_: (given + slab) / 2, [slab], gap=gap)
    assert half_right == pytest.approx(0.75, abs=1e-4)


def test_muon_steps_along_the_orthogonalised_gradient_of_each_layer():
    weights = [torch.zeros(4, 3, 3, 3), torch.zeros(4, 9), torch.zeros(8, 2)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    muon = optimisers.build(optimisers.Muon, weights, 0.5)
    optimisers.scale_rate(muon, 0.2)
    muon.step()
    for weight, gain in zip(weights, (1, 1, 2), strict=True):
        left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
        along_gradient = left.T @ weight.flatten(1) @ right.T / (-0.1 * gain)
        torch.testing.assert_close(along_gradient, torch.eye(len(right)), atol=0.33, rtol=0)
