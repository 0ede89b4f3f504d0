"""Fit the head motion model: python -m benchmarks.fit_trajectories TRACES.npz

Each array is (time, 7): seconds, RAS translation in mm, rotation in degrees. The printed values
are the defaults of `holdstill.physics.trajectories.HeadMotionModel`.
"""

import sys
from itertools import chain

import numpy as np
from scipy import ndimage

MIN_EXCURSION = 1.0
"""Traces that stay within this distance (mm and degrees) of their median are motion-free."""
MIN_EVENT_STEP = 0.3
"""A sample belongs to an event if the pose changed by this much since the previous sample."""


def extract_events(times, poses):
    """Yield (duration in seconds, peak pose, persistent fraction) for each event of a trace."""
    is_fast = np.linalg.norm(np.diff(poses, axis=0), axis=1) > MIN_EVENT_STEP
    labels, _ = ndimage.label(is_fast | ndimage.binary_closing(is_fast, np.ones(2)))
    for (segment,) in ndimage.find_objects(labels):
        excursion = poses[segment.start : segment.stop + 1] - poses[segment.start]
        peak = excursion[np.linalg.norm(excursion, axis=1).argmax()]
        yield times[segment.stop] - times[segment.start], peak, excursion[-1] @ peak / (peak @ peak)


def estimate_background(times, poses):
    """Return per-axis (diffusion per square root of a second, jitter) outside the events."""
    variances = []
    for lag in (1, 8):
        steps = poses[lag:] - poses[:-lag]
        variances.append((1.4826 * np.median(abs(steps), axis=0)) ** 2)
    interval = np.median(np.diff(times))
    diffusion = ((variances[1] - variances[0]) / (7 * interval)).clip(0)
    return np.sqrt(diffusion), np.sqrt(((variances[0] - diffusion * interval) / 2).clip(0))


def main(path):
    traces = [(trace[:, 0], trace[:, 1:].astype(float)) for trace in np.load(path).values()]
    traces = [
        (times, poses)
        for times, poses in traces
        if np.linalg.norm(poses - np.median(poses, 0), axis=1).max() > MIN_EXCURSION
    ]
    events = [list(extract_events(*trace)) for trace in traces]
    rates = [
        (len(found) + 0.5) / np.ptp(times) * 60
        for found, (times, _) in zip(events, traces, strict=True)
    ]
    durations, peaks, fractions = map(np.array, zip(*chain(*events), strict=True))
    amplitudes = np.linalg.norm(peaks, axis=1)
    diffusion, jitter = np.median([estimate_background(*trace) for trace in traces], axis=0)
    print(f"{len(traces)} traces, {len(peaks)} events")
    for name, values in {"rate": rates, "duration": durations, "amplitude": amplitudes}.items():
        print(f"{name}: median {np.median(values):.2f}, log deviation {np.log(values).std():.2f}")
    np.set_printoptions(precision=3, suppress=True)
    print("axis weights:", np.sqrt(((peaks / amplitudes[:, None]) ** 2).mean(0)))
    print("persistent fraction quantiles:", np.percentile(fractions, np.linspace(5, 95, 7)))
    print("diffusion:", diffusion, "jitter:", jitter)


if __name__ == "__main__":
    main(sys.argv[1])
