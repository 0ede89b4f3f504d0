"""A made-up head with enough structure for motion to be found in it."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.signal import resample


def blobs(shape, spacing=(1.0, 1.0, 1.0), pose=None, seed=0):
    """Gaussian blobs, moved analytically by `pose`: (rotation matrix, shift in mm)."""
    rng = np.random.default_rng(seed)
    axes = [(np.arange(size) - size // 2) * step for size, step in zip(shape, spacing, strict=True)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    centres = rng.uniform(-0.15, 0.15, (6, 3)) * shape * np.array(spacing)
    if pose is not None:
        centres = centres @ pose[0].T + pose[1]
    width = 1.4 * max(spacing)
    volume = sum(np.exp(-((grid - centre) ** 2).sum(-1) / (2 * width**2)) for centre in centres)
    return torch.tensor(volume, dtype=torch.float32)


def head(shape=(64, 96, 64), seed=0):
    """A scalp, a dark skull and a folded two-tissue brain, with bright tissue near 1."""
    rng = np.random.default_rng(seed)
    fine = [2 * size for size in shape]
    x, y, z = np.meshgrid(
        *(np.linspace(-1, 1, n, dtype="f4") for n in fine), indexing="ij", sparse=True
    )

    def field(width):
        noise = gaussian_filter(rng.standard_normal(fine, "f4"), width)
        return noise / noise.std()

    radius = np.sqrt((x / 0.7) ** 2 + (y / 0.8) ** 2 + (z / 0.85) ** 2) + 0.06 * field(8)
    folds = field(3.5)
    brain = np.select([abs(folds) < 0.15, abs(folds) < 0.7], [0.15, 0.5], 0.8)
    layers = [radius < 0.8, radius < 0.89 + 0.03 * field(5), radius < 1]
    volume = np.select(layers, [brain, 0.08, 0.85 + 0.12 * field(2)])
    for axis, size in enumerate(shape):  # through k-space, so that it is as sharp as a scan
        volume = resample(volume, size, axis=axis)
    return torch.tensor(np.abs(volume), dtype=torch.float32)


def trunk(shape=(96, 112, 20), seed=0):
    """A dim oval body with many brighter organs, as it looks with fat suppressed."""
    rng = np.random.default_rng(seed)
    x, y, z = np.meshgrid(*(np.arange(n) - n / 2 for n in shape), indexing="ij", sparse=True)
    radius = np.hypot(x / (0.45 * shape[0]), y / (0.36 * shape[1])) + 0.004 * z
    volume = np.full(shape, 0.2)
    for _ in range(500):
        (a, b, c), size = rng.uniform(-0.5, 0.5, 3) * shape, 1.5 + rng.exponential(1.5)
        distance = np.sqrt((x - a) ** 2 + (y - b) ** 2 + (2 * (z - c)) ** 2)
        volume += (size - distance).clip(0, 1) * (rng.uniform(0.1, 1) - volume)
    return torch.tensor(volume * (40 * (1 - radius)).clip(0, 1), dtype=torch.float32)
