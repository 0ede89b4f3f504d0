"""`holdstill.simulate`."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from holdstill import __version__
from holdstill.api.engine import working_on
from holdstill.api.inputs import ScanLike, VoxelSize, candidate_axes, like, open_scan, tensors
from holdstill.api.outputs import Outputs
from holdstill.errors import HoldstillError
from holdstill.io.traces import format_motion, read_trace
from holdstill.networks.devices import choose_device
from holdstill.physics import simulation
from holdstill.physics.frame import slice_axis
from holdstill.physics.scanner import Scanner
from holdstill.physics.traces import LineOrder, MotionKind
from holdstill.results import AXES, Axis, Motion
from holdstill.scan import Scan, Volume

_KINDS: dict[str, MotionKind] = {kind: kind for kind in get_args(MotionKind)}


@dataclass(frozen=True)
class Simulated:
    """A scan with simulated motion, and what it takes to make it again."""

    motion: Motion
    seed: int
    trace: Path | None
    """Where the motion was written."""
    given: ScanLike = field(repr=False)
    scan: Scan = field(repr=False)

    @cached_property
    def image(self) -> Any:
        """An array for an array, a tensor for a tensor, and otherwise a nibabel image."""
        return like(self.given, self.scan)


def simulate(
    scan: ScanLike,
    output: str | PathLike[str] | None = None,
    *,
    motion: str | PathLike[str] | NDArray[np.floating] | Motion = "sudden",
    voxel_size: VoxelSize = None,
    phase_axis: Axis | None = None,
    severity: float = 2.0,
    movements: int | None = None,
    order: LineOrder = "linear",
    shots: int = 16,
    coils: int = 1,
    phase: float = 0.0,
    noise: float = 0.0,
    deform: bool | None = None,
    scanner: Scanner | None = None,
    seed: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    force: bool = False,
) -> Simulated:
    """Add motion artefacts to a still scan. All its volumes move alike, as the echoes of one do.

    Args:
        motion: "realistic", "sudden", "nod", "drift" or "breath"; the path of a trace; a (time, 6)
            array of shifts in millimetres and turns in degrees; or an earlier result's motion.
        phase_axis: by default the trace's, else the header's, else AP.
        seed: drawn at random if None, and returned.

    `holdstill.physics.simulation.simulate` explains the acquisition's options, and `correct` the
    rest. The motion is written beside `output`, as a trace that replays it.
    """
    if order not in get_args(LineOrder):
        raise HoldstillError(f"the order is one of {', '.join(get_args(LineOrder))}, not {order!r}")
    if not np.isfinite([severity, phase, noise]).all() or (seed or 0) < 0:
        raise HoldstillError("severity, phase and noise must be finite, and the seed not negative")
    source = open_scan(scan, voxel_size, force=force)
    seed = secrets.randbits(31) if seed is None else seed

    trace_files = []
    used: MotionKind | NDArray[np.floating] | Motion
    if isinstance(motion, str) and motion in _KINDS:
        used = _KINDS[motion]
    elif isinstance(motion, str | PathLike):
        trace_files.append(Path(motion))
        if not trace_files[0].exists():
            raise HoldstillError(f"{motion}: no such trace, and not one of {', '.join(_KINDS)}")
        trace = read_trace(trace_files[0])
        used, order = trace.poses, "linear" if trace.by_line else order
        phase_axis, deform = (
            phase_axis or trace.phase_axis,
            trace.deform if deform is None else deform,
        )
    else:
        used = motion
        phase_axis = phase_axis or (motion.phase_axis if isinstance(motion, Motion) else None)

    outputs = Outputs.beside(source, output)
    outputs.check(source, overwrite=overwrite, also_read=trace_files)
    moved = {}
    for index, (volume, voxels) in enumerate(tensors(source, choose_device(device))):
        if isinstance(voxels, str):
            continue
        (phase_axis,) = candidate_axes(volume, phase_axis or _usual_axis(volume))
        with working_on(source):
            result = simulation.simulate(
                voxels,
                volume.spacing,
                motion=used,
                phase_axis=phase_axis,
                severity=severity,
                movements=movements,
                order=order,
                shots=shots,
                coils=coils,
                phase=phase,
                noise=noise,
                deform=deform,
                scanner=scanner,
                seed=seed + index,
            )
        moved[index], used = result.moved.numpy(force=True), result.motion

    assert isinstance(used, Motion)
    derived = source.derived("simulated", moved)
    outputs.write(
        derived,
        trace=format_motion({0: [used]}) if outputs.trace else None,
        sidecar={"SimulatedMotion": {"Software": f"holdstill {__version__}", "Seed": seed}},
    )
    return Simulated(used, seed, outputs.trace, scan, derived)


def _usual_axis(volume: Volume) -> Axis:
    if volume.phase_axes != AXES:
        return volume.phase_axes[0]
    return "LR" if slice_axis(volume.spacing) == "AP" else "AP"
