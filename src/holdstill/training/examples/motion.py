"""Random acquisitions with motion, on (slice, readout, phase) blocks."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, median_filter
from torch import Tensor

from holdstill.physics import poses as rigid
from holdstill.physics import traces
from holdstill.physics.lines import weigh
from holdstill.physics.scanner import Scanner
from holdstill.physics.simulation import acquire_image_pair
from holdstill.results import Spacing
from holdstill.training.augmentation import log_uniform, smooth_field

MotionKind = traces.MotionKind | Literal["residual"]
"""Residual motion is what a motion-compensated reconstruction leaves."""

HEAD_PROBABILITIES: dict[MotionKind, float] = {
    "realistic": 0.42,
    "nod": 0.15,
    "sudden": 0.23,
    "drift": 0.1,
    "residual": 0.07,
    "breath": 0.03,
}
TORSO_PROBABILITIES: dict[MotionKind, float] = {"breath": 0.65, "realistic": 0.25, "drift": 0.1}
SEVERITY_RANGES: dict[MotionKind, tuple[float, float]] = {
    "realistic": (1, 8),
    "nod": (1, 8),
    "sudden": (1, 6),
    "drift": (0.7, 5),
    "residual": (0.1, 0.8),
    "breath": (0.6, 3.5),
}
MAX_POSE = 15.0
"""In mm and degrees."""
RESPIRATORY_LAYER_COUNT = 4
CPU_COSTLY_PROTOCOL_RATE = 0.3


class SimulatedImages(NamedTuple):
    images: Tensor
    """Shape (3, slice, readout, phase): with motion, without it, and without motion or noise."""
    is_recoverable: bool
    """Whether the motion is of a kind that the pose estimators handle."""


def simulate_random_acquisition(
    rng: Generator, volume: Tensor, spacing: Spacing, *, is_torso: bool
) -> SimulatedImages:
    """Draw a protocol and a trajectory, and acquire `volume`, whose voxel size is `spacing`."""
    probabilities = TORSO_PROBABILITIES if is_torso else HEAD_PROBABILITIES
    kind = list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]
    is_thick = spacing[0] > 1.7 * spacing[2]
    is_2d = is_thick and rng.random() < (0.3 if kind == "breath" else 0.85)
    shot_count = int(rng.integers(5, 32)) if is_2d else None
    # Coils, image phase and motion within a shot each triple the cost of a simulation.
    rate = CPU_COSTLY_PROTOCOL_RATE if volume.device.type == "cpu" else 1.0
    uses_grappa = kind not in ("breath", "residual") and rng.random() < 0.4 * rate
    acceleration = (2 if rng.random() < 0.85 else 3) if uses_grappa else 1
    scanner = Scanner(
        acceleration,
        calibration_lines=int(rng.choice([16, 24, 24, 32])) * uses_grappa,
        shot_duration=rng.uniform(0.3, 0.9) * (not is_thick and rng.random() < 0.25 * rate),
    )
    coil_count = 2 * acceleration if uses_grappa else 4 if rng.random() < 0.25 * rate else 1
    phase = log_uniform(rng, 0.3, 3) if coil_count > 1 or rng.random() < 0.4 * rate else 0
    noise = log_uniform(rng, 0.003, 0.06) / acceleration if rng.random() < 0.93 else 0
    line_count = volume.shape[2] + sum(scanner.margins(volume.shape[2]))
    package_count = 2 if is_2d and rng.random() < 0.65 else 1
    has_incoherent_artefacts = rng.random() < (0.6 if kind in ("realistic", "nod") else 0.25)
    scanner_seed = int(rng.integers(1 << 62))

    images = volume.new_empty(3, *volume.shape)
    for package in range(package_count):
        slices = slice(package, None, package_count)
        source = volume[slices].contiguous()
        poses = _draw_line_poses(rng, kind, line_count, shot_count, acceleration)
        is_deformed = kind == "breath" or (not scanner.shot_duration and rng.random() < 0.08)
        corrupted, reference = acquire_image_pair(
            source,
            (spacing[0] * package_count, spacing[1], spacing[2]),
            volume.new_tensor(poses),
            np.random.default_rng(scanner_seed + package),
            layers=_draw_layers(rng, source) if is_deformed else (),
            coil_count=coil_count,
            phase=phase,
            noise=noise,
            scanner=scanner,
        )
        if kind == "residual":
            corrupted = _add_reconstruction_noise(rng, corrupted)
        elif has_incoherent_artefacts:
            error = float((corrupted - reference).square().mean().sqrt())
            corrupted = _add_incoherent_artefacts(rng, corrupted, poses, error)
        images[0, slices], images[1, slices] = corrupted, reference
    images[2] = (volume.square() + (2 * coil_count - 1) * noise**2).sqrt()
    if is_2d and rng.random() < 0.35:
        images[0] = images[1].lerp(images[0], _draw_slice_weights(rng, volume))
    is_recoverable = kind not in ("realistic", "residual") and not has_incoherent_artefacts
    return SimulatedImages(images, is_recoverable)


def _draw_trajectory(rng: Generator, kind: MotionKind, sample_count: int) -> NDArray[np.float64]:
    """Return (sample_count, 6) poses along the block's axes, in time order."""
    severity = log_uniform(rng, *SEVERITY_RANGES[kind])
    event_count = {
        # People who cannot keep still move more often than the adults of the fitted model.
        "realistic": round(log_uniform(rng, 3, 60)),
        "sudden": int(rng.integers(1, 4)),
        "residual": int(rng.integers(1, 4)),
        "nod": int(rng.integers(1, 3 if sample_count < 40 else 12)),
    }.get(kind)
    draw = traces.DRAW["sudden" if kind == "residual" else kind]
    trajectory = draw(rng, sample_count, severity, event_count)
    if kind in ("realistic", "drift") and rng.random() < 0.45:  # padding returns the head to rest
        baseline = median_filter(
            trajectory, max(3, round(sample_count * rng.uniform(0.05, 0.3))), axes=0
        )
        trajectory -= baseline * rng.uniform(0.75, 1)
    background = log_uniform(rng, 0.01, 0.05 if kind == "residual" else 0.6)
    trajectory += traces.DRAW["realistic"](rng, sample_count, background, None)
    poses = torch.from_numpy(trajectory[:: rng.choice([-1, 1])] * rng.choice([-1, 1], 6))
    poses = rigid.permute(poses, [2, 0, 1] if rng.random() < 0.3 else rng.permutation(3).tolist())
    return rigid.about(poses, torch.from_numpy(rng.uniform(-45, 45, 3))).numpy()


def _draw_line_poses(
    rng: Generator, kind: MotionKind, line_count: int, shot_count: int | None, acceleration: int
) -> NDArray[np.float64]:
    """Return (line_count, 6) poses, relative to the pose in which the image appears."""
    acquired_indices = np.arange(line_count) // (
        acceleration if acceleration > 1 else rng.choice([1, 1, 2])
    )
    if shot_count:
        poses = _draw_trajectory(rng, kind, shot_count)
        poses = poses[(acquired_indices + rng.integers(shot_count)) % shot_count]
        poses *= np.array([0.3, 1, 1, 1, 0.3, 0.3]) ** rng.choice([0, 1, 4])
    else:
        sample_count = int(acquired_indices[-1]) + 1
        times = traces.reading_times(
            sample_count, "centric" if rng.random() < 0.04 else "linear", 1
        )
        poses = traces.poses_of_lines(_draw_trajectory(rng, kind, sample_count), times)
        poses = poses[acquired_indices]
    return np.asarray((poses - estimate_apparent_pose(poses)).clip(-MAX_POSE, MAX_POSE))


def estimate_apparent_pose(poses: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the mode of (line_count, 6) poses, weighted towards the centre of k-space.

    The target must lie where the corrupted image appears: no network can observe a global offset.
    """
    frequencies = np.arange(len(poses)) - len(poses) // 2
    weights = (1 + (frequencies / 8) ** 2) ** -0.7
    kernel = weights / (1 + ((poses[:, None] - poses) ** 2).sum(-1))
    mode = poses[np.where(abs(frequencies) <= 12, kernel.sum(1), 0).argmax()]
    for _ in range(2):
        mode = np.average(poses, 0, weights / (1 + ((poses - mode) ** 2).sum(1)) ** 2)
    return np.asarray(mode)


def _draw_layers(rng: Generator, volume: Tensor) -> list[tuple[Tensor, float]]:
    """Split `volume` into components that move by 0 to 100% of the pose."""
    ramp = torch.linspace(-1, 1, volume.shape[2], device=volume.device) * rng.uniform(-1, 1)
    amplitude = (0.6 + ramp + 0.3 * smooth_field(rng, volume, 3)).clamp(0, 1)
    last = RESPIRATORY_LAYER_COUNT - 1
    return [
        (volume * (1 - (amplitude * last - index).abs()).clamp(min=0), index / last)
        for index in range(RESPIRATORY_LAYER_COUNT)
    ]


def _add_incoherent_artefacts(
    rng: Generator, image: Tensor, poses: NDArray[np.float64], error: float
) -> Tensor:
    """Add what real pairs show beyond rigid motion, whose RMS effect on `image` was `error`.

    Real corrupted lines keep their power, because spin history, field changes, non-rigid motion
    and failed unfolding add signal to them. Each term is a locally weighted copy of the image,
    with a random complex gain in each line that grows with the speed of the motion.
    """
    line_count = image.shape[2] // 2 + 1
    speeds = np.linalg.norm(np.gradient(poses, axis=0), axis=1) + 0.1 * np.linalg.norm(
        poses, axis=1
    )
    activity = np.fft.ifftshift(np.tanh(speeds))
    activity = (activity[:line_count] + np.roll(activity[::-1], 1)[:line_count]) / 2
    activity = activity * np.minimum(1, np.arange(line_count) / rng.uniform(6, 24)) ** 1.5
    artefact = torch.zeros_like(image)
    for shifts in ((0, 0, 0), (int(rng.integers(len(image))), 0, image.shape[2] // 2)):
        noise = rng.normal(size=(line_count, 2)) * activity[:, None]
        gains = gaussian_filter1d(noise, log_uniform(rng, 0.2, 1.5), axis=0)
        source = image.roll(shifts, (0, 1, 2)) * (smooth_field(rng, image, 5) + rng.normal(0, 0.7))
        spectrum = torch.fft.rfft(source) * torch.view_as_complex(image.new_tensor(gains))
        artefact += torch.fft.irfft(spectrum, image.shape[2]) * rng.random()
    artefact *= error * log_uniform(rng, 0.3, 1.5) / (artefact.square().mean().sqrt() + 1e-6)
    if rng.random() < 0.6:  # a corrupted calibration amplifies noise and leaves aliasing
        field = smooth_field(rng, image, 5)
        outer_lines = torch.arange(line_count, device=image.device) > int(rng.choice([8, 12, 16]))
        aliased = weigh(image.roll(image.shape[2] // 2, 2), outer_lines.float())
        artefact += aliased * field * min(0.3, error * rng.uniform(0, 6))
        artefact += torch.randn_like(image) * (0.3 * field).exp() * error * rng.uniform(0, 0.8)
    return (image + artefact).abs()


def _add_reconstruction_noise(rng: Generator, image: Tensor) -> Tensor:
    """Add the noise that inverting a movement amplifies in the lines beyond its onset."""
    half = image.shape[2] // 2
    is_amplified = torch.arange(half, device=image.device) > rng.uniform(0.05, 0.6) * half
    noise = weigh(torch.randn_like(image), is_amplified.float()) * log_uniform(rng, 0.004, 0.03)
    return (image + noise * (image * 5).clamp(max=1)).abs()


def _draw_slice_weights(rng: Generator, volume: Tensor) -> Tensor:
    """Return (slice, 1, 1) factors on the artefact: varying, or zero beyond one side of a slice."""
    weights = rng.uniform(0.3, 1.1, len(volume))
    if rng.random() < 0.7:
        boundary = rng.uniform(0.3, 0.7) * len(volume)
        weights = 1.0 * (np.arange(len(volume)) > boundary)[:: rng.choice([-1, 1])]
    return volume.new_tensor(weights)[:, None, None]
