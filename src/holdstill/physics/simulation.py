"""Motion artefacts with a known truth, made by the operator that correction inverts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.physics import traces
from holdstill.physics.acquisition import Acquisition, harmonics
from holdstill.physics.coils import combined_gain, draw_sensitivity
from holdstill.physics.frame import Frame, tissue_level
from holdstill.physics.operators.shots import acquire_segmented_shots
from holdstill.physics.poses import compose, inverse
from holdstill.physics.scanner import Scanner
from holdstill.results import Axis, Motion, Spacing

LARGEST_TURN = 30.0
"""Degrees. Beyond this the operator's shears lose accuracy, and no head coil has the room."""
BREATHING_LAYERS = 8


@dataclass(frozen=True)
class Simulation:
    moved: Tensor
    still: Tensor
    """The same acquisition, noise included, had nothing moved."""
    motion: Motion


def simulate(
    volume: Tensor,
    spacing: Spacing,
    *,
    motion: traces.MotionKind | NDArray[np.floating] | Motion,
    phase_axis: Axis,
    severity: float = 2.0,
    movements: int | None = None,
    order: traces.LineOrder = "linear",
    shots: int = 16,
    coils: int = 1,
    phase: float = 0.0,
    noise: float = 0.0,
    deform: bool | None = None,
    scanner: Scanner | None = None,
    seed: int | None = None,
) -> Simulation:
    """Acquire an (LR, AP, SI) volume while it moves, and keep the magnitude.

    Args:
        motion: a kind to draw at random; a (time points, 6) trace that spans the scan and is
            read in `order`; or a `Motion`, which gives each line its pose whatever the order.
        severity: the largest shift in millimetres and turn in degrees of a drawn trace.
        movements: how many jumps, nods or breaths to draw; random if None.
        shots: the number of echo trains of the order "multishot".
        coils: how many receive coils are combined by root sum of squares.
        phase: radians of smooth image phase, from the centre of the field of view to its edge.
        noise: the deviation of the noise in each channel, as a share of bright tissue.
        deform: move the front fully and the back not at all. The default for "breath", and
            for a `Motion` that says so.
        scanner: lines that are skipped, and processing of the image. By default there is none.
    """
    counts = shots, coils, 1 if movements is None else movements
    if min(severity, phase, noise) < 0 or min(counts) < 1:
        raise HoldstillError(
            "severity, phase and noise cannot be negative; shots, coils and movements start at 1"
        )
    # Separate streams, so that replaying a trace with its seed gives the same coils and noise.
    trace_rng, scanner_rng = np.random.default_rng(seed).spawn(2)
    frame = Frame.along(phase_axis, spacing)
    scanner, size = scanner or Scanner(), volume.shape[frame.order[2]]
    lines = size + sum(scanner.margins(size))
    if deform is None:
        breathes = isinstance(motion, str) and motion == "breath"
        deform = motion.deform if isinstance(motion, Motion) else breathes
    if isinstance(motion, str):
        motion = traces.DRAW[motion](trace_rng, lines, severity, movements)
    if isinstance(motion, Motion):
        trace, order = motion.poses.astype(float), "linear"
    else:
        trace = np.asarray(motion, dtype=float)
    used = _relative_to_centre(trace, traces.reading_times(lines, order, shots), phase_axis)
    poses = frame.poses(used, volume.device)

    if scanner.shot_duration and order != "linear":
        raise HoldstillError(f"shot_duration requires order='linear', got order={order!r}")
    layers = _breathing_layers(volume) if deform else []
    images = acquire_image_pair(
        frame.enter(volume),
        frame.spacing,
        poses,
        scanner_rng,
        layers=[(frame.enter(layer), amplitude) for layer, amplitude in layers],
        coil_count=coils,
        phase=phase,
        noise=noise,
        scanner=scanner,
    )
    moved, still = map(frame.leave, images)
    return Simulation(moved, still, replace(used, deform=deform))


def acquire_image_pair(
    volume: Tensor,
    spacing: Spacing,
    poses: Tensor,
    rng: Generator,
    *,
    layers: Sequence[tuple[Tensor, float]] = (),
    coil_count: int,
    phase: float,
    noise: float,
    scanner: Scanner,
) -> tuple[Tensor, Tensor]:
    """Return the magnitude images of `volume` with and without motion, with identical noise.

    Args:
        volume: Real, with shape (slice, readout, phase).
        spacing: Voxel size along those axes, in mm.
        poses: Shape (line_count, 6), including the lines that oversampling adds.
        rng: Draws the coil sensitivities and the noise.
        layers: Pairs of a component of `volume` and the factor that scales its motion. The
            components sum to `volume`. If empty, the volume moves rigidly.

    `simulate` describes the other arguments.
    """
    size = volume.shape[2]
    margins, line_count = scanner.margins(size), len(poses)

    def pad_field_of_view(component: Tensor) -> Tensor:
        return F.pad(component, margins) if any(margins) else component

    volume = pad_field_of_view(volume)
    layers = [(pad_field_of_view(layer), amplitude) for layer, amplitude in layers]
    sensitivity = None
    if coil_count > 1 or phase > 0:
        sensitivity = draw_sensitivity(rng, volume.shape, coil_count, phase, volume.device)

    def acquire_layers(line_poses: Tensor) -> Tensor:
        images = (
            Acquisition(volume.shape, spacing, line_poses * amplitude)(layer, sensitivity)
            for layer, amplitude in layers or [(volume, 1.0)]
        )
        return reduce(Tensor.add_, images)

    if scanner.shot_duration:
        shot_line_count = scanner.shot_duration * scanner.acceleration
        corrupted = acquire_segmented_shots(acquire_layers, poses, spacing, shot_line_count)
    else:
        corrupted = acquire_layers(poses)
    reference, maps = volume, None
    if sensitivity is not None:
        gain = combined_gain(sensitivity, line_count)
        if scanner.acceleration > 1:
            if not scanner.calibration_lines:
                gain = gain.mean()  # SENSE divides by the spatial variation
            maps = sensitivity @ harmonics(line_count, volume.device) / gain
        reference = Acquisition(volume.shape, spacing, poses * 0)(volume, sensitivity) / gain
        corrupted /= gain
    if noise > 0:
        generator = torch.Generator(volume.device).manual_seed(int(rng.integers(1 << 62)))
        samples = torch.randn(*corrupted.shape, 2, generator=generator, device=volume.device)
        complex_noise = torch.view_as_complex(samples * (noise * tissue_level(volume)))
        corrupted, reference = corrupted + complex_noise, reference + complex_noise

    def reconstruct_magnitude(images: Tensor) -> Tensor:
        image = _magnitude(scanner.reconstruct(images, maps)).narrow(2, margins[0], size)
        return scanner.finish(image, spacing)

    return reconstruct_magnitude(corrupted), reconstruct_magnitude(reference)


def _relative_to_centre(trace: traces.Trace, times: NDArray[np.float64], axis: Axis) -> Motion:
    """An image sits where the body was when the centre of k-space was read: call that rest."""
    if trace.ndim != 2 or trace.shape[1] != 6 or not len(trace) or not np.isfinite(trace).all():
        raise HoldstillError("a motion trace needs rows of six finite numbers")
    if np.abs(trace[:, 3:]).max() > LARGEST_TURN:
        raise HoldstillError(f"the motion turns by more than {LARGEST_TURN:g} degrees")
    poses = torch.from_numpy(traces.poses_of_lines(trace, times))
    rest = poses[len(poses) // 2]
    relative = compose(poses, inverse(rest).expand_as(poses)) * (poses != rest).any(1, keepdim=True)
    return Motion(axis, relative.float().numpy())


def _breathing_layers(volume: Tensor) -> list[tuple[Tensor, float]]:
    """Overlapping layers from back to front that sum to the volume, and how much each moves."""
    mass = volume.sum((0, 2)).cumsum(0)
    depth = (mass / mass[-1] * 1.25 - 0.15).clamp(0, 1)[:, None] * (BREATHING_LAYERS - 1)
    return [
        (volume * (1 - (depth - layer).abs()).clamp(min=0), layer / (BREATHING_LAYERS - 1))
        for layer in range(BREATHING_LAYERS)
    ]


def _magnitude(images: Tensor) -> Tensor:
    """Of one image, or the root sum of squares of one for each coil."""
    if not images.is_complex():
        return images.abs()
    power = images.real.square().addcmul_(images.imag, images.imag)
    return (power.sum(0) if power.ndim == 4 else power).sqrt_()
