"""Random movements over time, and the order in which time visits the lines of k-space.

A trace is (time points, 6): poses along the LR, AP and SI axes. `severity` bounds its shifts in
millimetres and its turns in degrees. Drawing a trace is separate from acquiring with it, so any
run can be replayed.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from holdstill.physics.trajectories import draw_realistic_trajectory

Trace = NDArray[np.float64]
MotionKind = Literal["realistic", "sudden", "nod", "drift", "breath"]
LineOrder = Literal["linear", "centric", "multishot"]


def sudden(rng: Generator, length: int, severity: float, movements: int | None = None) -> Trace:
    """Jumps to a new pose that lasts: one or two, unless `movements` says otherwise."""
    trace = np.zeros((length, 6))
    count = min(movements or int(rng.integers(1, 3)), length - 1)
    for start in np.sort(rng.choice(np.arange(1, length), count, replace=False)):
        trace[start:] = rng.uniform(-severity, severity, 6)
    return trace


def nod(rng: Generator, length: int, severity: float, movements: int | None = None) -> Trace:
    """Brief nods, mostly a turn about the LR axis, each of which returns to rest."""
    trace = np.zeros((length, 6))
    direction = rng.uniform([-0.1, -0.5, -0.5, 0.7, -0.15, -0.15], [0.1, 0.5, 0.5, 1, 0.15, 0.15])
    for middle in rng.uniform(0, length, movements or rng.integers(3, 11)):
        half_width = max(1.0, rng.uniform(0.006, 0.016) * length)
        depth = np.clip(2 * (1 - np.abs(np.arange(length) - middle) / half_width), 0, 1)
        pose = direction * rng.uniform(0.6, 1, 6) * rng.uniform(0.5, 1) * severity
        trace += depth[:, None] * (pose - trace)
    return trace


def drift(rng: Generator, length: int, severity: float, movements: int | None = None) -> Trace:
    """Restless wandering: small steps all the time, and now and then a larger one."""
    bursts = rng.lognormal(0, rng.uniform(0.2, 1), (length, 1))
    steps = rng.standard_normal((length, 6)) * rng.lognormal(0, 0.6, (length, 6)) * bursts
    walk: Trace = gaussian_filter1d(steps.cumsum(0), 0.1 + 2 * rng.random() ** 2, axis=0)
    span = np.ptp(walk, axis=0) + 1e-9
    return np.asarray((walk - walk[0]) / span * rng.uniform(0.4, 1, 6) * severity)


def breath(rng: Generator, length: int, severity: float, movements: int | None = None) -> Trace:
    """A breath-hold that fails part-way. The trace is that of the tissue that moves most.

    Breathing moves far more than a head does: the diaphragm travels four times `severity`.
    """
    time = np.linspace(0, 1, length)
    since_failure = np.clip(time - rng.uniform(0.2, 0.6), 0, None)
    cycles = since_failure / since_failure[-1] * (movements or rng.uniform(2, 5))
    depth = np.sin(np.pi * cycles) ** 2 * np.interp(
        time, np.linspace(0, 1, 6), rng.uniform(0.6, 1, 6)
    )
    direction = np.array([rng.uniform(-0.2, 0.2), rng.uniform(1, 2.5), -4, 0, 0, 0])
    return np.asarray(depth[:, None] * direction * severity)


DRAW: dict[MotionKind, Callable[[Generator, int, float, int | None], Trace]] = {
    "realistic": draw_realistic_trajectory,
    "sudden": sudden,
    "nod": nod,
    "drift": drift,
    "breath": breath,
}


def reading_times(lines: int, order: LineOrder, shots: int) -> NDArray[np.float64]:
    """When each line is read, from 0 (first) to 1 (last); entry i is line i - lines // 2."""
    line = np.arange(lines) - lines // 2
    if order == "linear":
        rank = np.arange(lines)
    elif order == "centric":
        rank = 2 * np.abs(line) - (line < 0)
    else:
        rank = line % shots  # an echo train is over before the head has moved
    return np.asarray(rank / max(1, int(rank.max())))


def poses_of_lines(trace: Trace, times: NDArray[np.float64]) -> Trace:
    """The trace, spread evenly over the scan, at the nearest time point to each of these times."""
    return trace[np.rint(times * (len(trace) - 1)).astype(np.intp)]
