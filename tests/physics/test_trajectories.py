from dataclasses import replace

import numpy as np
import pytest

from holdstill.physics.trajectories import (
    SCAN_DURATION_S,
    HeadMotionModel,
    draw_realistic_trajectory,
)

MODEL = HeadMotionModel()


def test_realistic_trajectory_starts_at_rest_and_spans_the_severity():
    trajectory = draw_realistic_trajectory(np.random.default_rng(0), 128, 2.5)
    assert not trajectory[0].any()
    assert np.ptp(trajectory, axis=0).max() == pytest.approx(2.5)


def test_events_follow_the_fitted_amplitude_axes_and_persistence():
    rng, model = np.random.default_rng(0), replace(MODEL, diffusion=(0,) * 6, jitter=(0,) * 6)
    trajectories = np.stack([model.draw_trajectory(rng, 1200, 1) for _ in range(600)])
    distances = np.linalg.norm(trajectories, axis=2)
    assert np.median(distances.max(1)) == pytest.approx(MODEL.amplitude.median, rel=0.12)
    assert np.mean(distances[:, -1] > 0.99 * distances.max(1)) == pytest.approx(0.5, abs=0.08)
    dominant_axes = np.argsort(np.median(abs(trajectories).max(1), axis=0))[3:]
    assert set(dominant_axes) == {1, 2, 3}


@pytest.mark.parametrize("sample_count", [50, 400])
def test_diffusion_does_not_depend_on_the_sample_count(sample_count):
    rng, model = np.random.default_rng(0), replace(MODEL, jitter=(0,) * 6)
    final_poses = [model.draw_trajectory(rng, sample_count, 0)[-1] for _ in range(500)]
    expected = np.multiply(MODEL.diffusion, SCAN_DURATION_S**0.5)
    np.testing.assert_allclose(np.std(final_poses, axis=0), expected, rtol=0.12)
