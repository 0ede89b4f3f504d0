"""A statistical model of adult head motion, fitted to fMRI realignment parameters."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

SCAN_DURATION_S = 300.0
PEAK_TIME_FRACTION = 0.5
"""An event reaches its peak pose after this fraction of its duration."""


@dataclass(frozen=True)
class LogNormal:
    median: float
    log_deviation: float

    def draw_samples(self, rng: Generator, count: int) -> NDArray[np.float64]:
        return self.median * rng.lognormal(0, self.log_deviation, count)


@dataclass(frozen=True)
class HeadMotionModel:
    """Discrete events on a background of diffusion and jitter.

    Six-tuples are translations along LR, AP and SI in mm, then rotations about them in degrees.
    `python -m benchmarks.fit_trajectories` fitted the defaults to 3,040 events in 288 recordings.
    """

    events_per_minute: LogNormal = LogNormal(1.31, 0.97)
    duration_s: LogNormal = LogNormal(3.5, 1.08)
    amplitude: LogNormal = LogNormal(0.52, 0.70)
    """The Euclidean norm of an event's peak pose."""
    axis_weights: tuple[float, ...] = (0.161, 0.466, 0.613, 0.553, 0.199, 0.188)
    """The RMS of each component of an event's unit direction."""
    persistent_fractions: tuple[float, ...] = (-0.156, 0.156, 0.452, 1.0, 1.0, 1.0, 1.0)
    """Evenly spaced quantiles of the fraction of the peak pose that remains after an event."""
    diffusion: tuple[float, ...] = (0.008, 0.013, 0.027, 0.025, 0.012, 0.009)
    """The standard deviation of the random walk after one second."""
    jitter: tuple[float, ...] = (0.004, 0.049, 0.024, 0.018, 0.008, 0.004)
    """The standard deviation of the uncorrelated component, which is mostly respiration."""

    def draw_trajectory(
        self, rng: Generator, sample_count: int, event_count: int | None = None
    ) -> NDArray[np.float64]:
        """Return (sample_count, 6) poses over `SCAN_DURATION_S`, at the recorded amplitude."""
        times = np.linspace(0, SCAN_DURATION_S, sample_count)
        interval = SCAN_DURATION_S / sample_count
        steps, jitter = rng.standard_normal((2, sample_count, 6))
        poses = steps.cumsum(0) * self.diffusion * interval**0.5 + jitter * self.jitter
        if event_count is None:
            (rate,) = self.events_per_minute.draw_samples(rng, 1)
            event_count = max(1, rng.poisson(rate * SCAN_DURATION_S / 60))
        peaks = rng.standard_normal((event_count, 6)) * self.axis_weights
        amplitudes = self.amplitude.draw_samples(rng, event_count)
        peaks *= (amplitudes / np.linalg.norm(peaks, axis=1))[:, None]
        durations = self.duration_s.draw_samples(rng, event_count)
        fractions = np.quantile(self.persistent_fractions, rng.random(event_count))
        onsets = rng.uniform(0, SCAN_DURATION_S, event_count)
        for onset, duration, peak, fraction in zip(
            onsets, durations, peaks, fractions, strict=True
        ):
            knots = onset + duration * np.array([0, PEAK_TIME_FRACTION, 1])
            poses += np.interp(times, knots, [0, 1, fraction])[:, None] * peak
        return np.asarray(poses)


def draw_realistic_trajectory(
    rng: Generator, sample_count: int, severity: float, event_count: int | None = None
) -> NDArray[np.float64]:
    """Draw from `HeadMotionModel`, scaled so that the largest component spans `severity`."""
    poses = HeadMotionModel().draw_trajectory(rng, sample_count, event_count)
    return np.asarray((poses - poses[0]) * severity / max(np.ptp(poses, axis=0).max(), 1e-9))
