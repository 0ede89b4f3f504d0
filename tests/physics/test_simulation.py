import numpy as np
import pytest
import torch
from support.heads import blobs, head

from holdstill.errors import HoldstillError
from holdstill.physics import traces
from holdstill.physics.frame import tissue_level
from holdstill.physics.simulation import simulate
from holdstill.results import AXES

SPACING = (2.0, 2.0, 2.0)


@pytest.fixture(scope="module")
def volume():
    return head((32, 48, 40))


def step(lines, start, pose):
    trace = np.zeros((lines, 6))
    trace[start:] = pose
    return trace


@pytest.mark.parametrize("axis", range(3))
def test_only_the_late_lines_of_the_phase_axis_change(volume, axis):
    lines = volume.shape[axis]
    trace = step(lines, lines // 2 + 8, [1, -1, 1, 0, 0, 0])
    result = simulate(volume + 5, SPACING, motion=trace, phase_axis=AXES[axis])
    change = torch.fft.rfft(result.moved - result.still, dim=axis).abs().movedim(axis, 0)
    power = change.square().flatten(1).sum(1)
    assert power[:8].max() < 0.02 * power[8:12].min()


@pytest.mark.parametrize("phase_axis", AXES)
def test_a_pose_means_the_same_whichever_the_phase_axis(phase_axis):
    shape, turn = (32, 32, 32), np.radians(10)
    trace = np.tile([2.0, 0, -1, 0, 0, 10], (32, 1))
    trace[16] = 0
    moved = simulate(
        blobs(shape) + 0.5, (1, 1, 1), motion=trace * [1, 1, 1, 0, 0, 0], phase_axis=phase_axis
    )
    turned = simulate(
        blobs(shape), (1, 1, 1), motion=trace * [0, 0, 0, 1, 1, 1], phase_axis=phase_axis
    )
    about_si = np.array(
        [[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]]
    )

    def likeness(found, pose):
        pair = [found, blobs(shape, pose=pose)]
        centred = [v - v.mean(AXES.index(phase_axis), keepdim=True) for v in pair]
        return torch.cosine_similarity(*(v.flatten() for v in centred), dim=0)

    assert likeness(moved.moved, (np.eye(3), [2, 0, -1])) > 0.999
    assert likeness(turned.moved, (about_si, 0)) > 0.99 > likeness(turned.moved, (about_si.T, 0))


def test_outer_lines_ring_and_central_lines_blur():
    """MoCoNet's observation, on a bar whose edges face along the phase axis."""
    bar = torch.zeros(8, 128, 8)
    bar[:, 40:88] = 1

    def profile(line):
        trace = step(128, 64 + line, [0, 4, 0, 0, 0, 0])
        return simulate(bar, (1, 1, 1), motion=trace, phase_axis="AP").moved[4, :, 4]

    def ripples(values):
        return int((values[48:80].diff().sign().diff() != 0).sum())

    def edge_height(values):
        return float(values[40:44].mean() - values[36:40].mean())

    central, outer = profile(2), profile(24)
    assert ripples(outer) > 3 * ripples(central)
    assert edge_height(central) < 0.65 < 0.85 < edge_height(outer)
    assert (central - bar[4, :, 4]).norm() > 1.5 * (outer - bar[4, :, 4]).norm()


@pytest.mark.parametrize("kind", list(traces.DRAW))
def test_a_seed_repeats_and_its_motion_replays(volume, kind):
    options = {"phase_axis": "AP", "coils": 2, "phase": 1.0, "noise": 0.01, "seed": 4}
    first = simulate(volume, SPACING, motion=kind, **options)
    replayed = simulate(volume, SPACING, motion=first.motion, deform=kind == "breath", **options)
    other = simulate(volume, SPACING, motion=kind, **options | {"seed": 5})
    assert (first.moved - first.still).norm() > 0.01 * volume.norm()
    torch.testing.assert_close(replayed.moved, first.moved, atol=1e-4, rtol=0)
    assert not np.allclose(other.motion.poses, first.motion.poses)
    assert not first.motion.poses[24].any()


def test_without_motion_coils_cancel_and_noise_has_its_size(volume):
    options = {"motion": np.zeros((1, 6)), "phase_axis": "LR", "seed": 0}
    clean = simulate(volume, SPACING, coils=4, phase=2.0, **options)
    torch.testing.assert_close(clean.moved, volume, atol=1e-5, rtol=0)
    noisy = simulate(volume, SPACING, noise=0.02, **options)
    assert torch.equal(noisy.moved, noisy.still)
    assert float((noisy.moved - volume)[volume > 0.4].std()) == pytest.approx(
        0.02 * tissue_level(volume), rel=0.05
    )


def test_breathing_moves_the_front_and_leaves_the_back(volume):
    result = simulate(volume, SPACING, motion="breath", phase_axis="LR", seed=1)
    change = (result.moved - result.still).square().sum((0, 2))
    assert change[:12].sum() < 0.02 * change[-12:].sum()


def test_line_orders():
    assert traces.reading_times(5, "linear", 1).tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert traces.reading_times(5, "centric", 1).tolist() == [0.75, 0.25, 0, 0.5, 1]
    assert traces.reading_times(6, "multishot", 3).tolist() == [0, 0.5, 1, 0, 0.5, 1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"motion": np.zeros((4, 5))}, "six finite"),
        ({"motion": np.full((4, 6), np.nan)}, "six finite"),
        ({"motion": step(4, 3, 40)}, "turns by more"),
        ({"motion": "nod", "severity": -1}, "negative"),
    ],
)
def test_impossible_requests_are_refused(volume, options, cause):
    with pytest.raises(HoldstillError, match=cause):
        simulate(volume, SPACING, phase_axis="AP", **options)
