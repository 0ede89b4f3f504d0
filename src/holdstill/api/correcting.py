"""`holdstill.correct`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from holdstill import __version__
from holdstill.api import records
from holdstill.api.assessing import Grading
from holdstill.api.engine import model_files, ready_model, working_on
from holdstill.api.inputs import (
    ScanLike,
    VoxelSize,
    candidate_axes,
    like,
    list_input_files,
    open_scan,
    tensors,
)
from holdstill.api.outputs import Outputs
from holdstill.api.pages import render_report
from holdstill.correction import pipeline
from holdstill.correction.siblings import SharedCorrection
from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io.traces import format_motion
from holdstill.networks.slicewise import SliceModel
from holdstill.results import Axis, Motion, Outcome
from holdstill.scan import Mark, Scan, Volume

_BELOW_QUANTISATION_SUMMARY = "The correction changes no stored value; left unchanged."


@dataclass(frozen=True)
class Correction(Grading):
    """A corrected scan and what was done to it."""

    given: ScanLike = field(repr=False)
    source: Scan = field(repr=False)
    scan: Scan = field(repr=False)
    outputs: Outputs

    @cached_property
    def image(self) -> Any:
        """An array for an array, a tensor for a tensor, and otherwise a nibabel image."""
        return like(self.given, self.scan)

    @property
    def grade_before(self) -> int | None:
        return self.grade

    @property
    def grade_after(self) -> int | None:
        return max((one.after.grade for one in self.outcomes if one.after), default=None)

    @property
    def changed(self) -> bool:
        return any(outcome.changed for outcome in self.outcomes)

    @property
    def motion(self) -> Motion | None:
        """The motion that was undone, if any."""
        return self.worst.motion

    @property
    def files(self) -> list[Path]:
        """What was written. There is a trace only where motion was undone."""
        has_trace = any(outcome.motion for outcome in self.outcomes)
        return (self.outputs if has_trace else replace(self.outputs, trace=None)).paths

    def records(self) -> list[records.Record]:
        made = (records.outcome_record(self.name, *pair) for pair in enumerate(self.outcomes))
        return [record | self.outputs.places(record) for record in made]

    def write(self, outputs: Outputs) -> None:
        """Write to outputs that have been checked."""
        motions = {index: one.motions for index, one in enumerate(self.outcomes) if one.motion}
        provenance = {
            "Software": f"holdstill {__version__}",
            "Changed": self.changed,
            "GradeBefore": self.grade_before,
            "GradeAfter": self.grade_after,
            "PhaseAxis": self.phase_axis,
            "Summary": self.summary,
        } | ({"MotionCaveat": records.MOTION_CAVEAT} if motions else {})
        outputs.write(
            self.scan,
            trace=format_motion(motions) if motions else None,
            sidecar={"MotionCorrection": provenance},
            report=render_report(self.source, self.scan, self.outcomes) if outputs.report else None,
        )


def correct(
    scan: ScanLike,
    output: str | PathLike[str] | None = None,
    *,
    voxel_size: VoxelSize = None,
    phase_axis: Axis | None = None,
    siblings: Iterable[ScanLike] = (),
    fast: bool = False,
    model: str | Path = "default",
    device: str = "auto",
    report: str | PathLike[str] | None = None,
    overwrite: bool = False,
    force: bool = False,
    progress: Callable[[str, float], None] | None = None,
) -> Correction:
    """Remove a scan's motion artefacts. A volume that cannot be improved comes back as it was.

    Args:
        scan: a file, a DICOM folder, a nibabel image, or an array or tensor whose first three
            axes are LR, AP and SI.
        output: where to write the result, in the input's format or as NIfTI.
        voxel_size: in millimetres, for arrays and tensors.
        phase_axis: the slow phase-encoding axis, if the header and the image are not to decide.
        siblings: other echoes or Dixon images of the same acquisition. Give each of them the
            others, and all get the correction of the brightest.
        fast: only restore, without estimating the motion.
        model: a model folder, or the name of a shipped model.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        report: where to write an HTML page with pictures, which can show a face.
        overwrite: replace outputs that exist. An input is never replaced.
        force: process localisers, maps, masks, EPI, non-Cartesian and derived scans too.
        progress: told the current step and the share of the work that is done.

    Raises:
        HoldstillError: with one line that names the file and the cause.
    """
    source = open_scan(scan, voxel_size, force=force)
    if source.mark in ("corrected", "unchanged") and not force:
        raise UnsuitableScanError(
            f"{source.name}: is holdstill's own output; give the original, or use --force"
        )
    outputs = Outputs.beside(source, output, report)
    if outputs.paths:
        siblings = list(siblings)
        also_read = [*list_input_files(siblings), *model_files(model)]
        outputs.check(source, overwrite=overwrite, also_read=also_read)
    network, where = ready_model(model, device)

    def tell(index: int, step: str, done: float) -> None:
        if progress:
            progress(step, (index + done) / len(volumes))

    # The brightest volume shows motion best, so it goes first, and the others try what it finds.
    volumes, count = list(source.volumes), len(source.volumes)
    volumes += _leader(source, (open_scan(one, voxel_size, force=force) for one in siblings))
    order = sorted(range(len(volumes)), key=lambda i: len(volumes) > 1 and -_brightness(volumes[i]))
    in_order = replace(source, volumes=tuple(volumes[index] for index in order))
    found, shared = {}, SharedCorrection()
    for turn, (volume, voxels) in enumerate(tensors(in_order, where, allow_label_maps=force)):
        index = order[turn]
        if isinstance(voxels, str):
            found[index] = Outcome(None, None, False, voxels)
            continue
        with working_on(source):
            voxels, found[index] = pipeline.correct(
                voxels,
                volume.spacing,
                network,
                axes=candidate_axes(volume, phase_axis),
                fast=fast,
                shared=shared if volume.shares_grid_with(in_order.volumes[0]) else None,
                progress=partial(tell, turn),
            )
            if found[index].changed:
                if not voxels.isfinite().all():
                    raise HoldstillError("the model gave values that are not numbers")
                volumes[index] = volume.with_voxels(voxels.numpy(force=True))
                if volumes[index].has_same_voxels(volume):
                    before = found[index].before
                    found[index] = Outcome(before, before, False, _BELOW_QUANTISATION_SUMMARY)
    outcomes = [found[index] for index in range(count)]

    mark: Mark = "corrected" if any(outcome.changed for outcome in outcomes) else "unchanged"
    is_unverified = mark == "corrected" and isinstance(network, SliceModel)
    derived = replace(
        source, volumes=tuple(volumes[:count]), mark=mark, is_unverified=is_unverified
    )
    result = Correction(source.name, tuple(outcomes), scan, source, derived, outputs)
    if outputs.paths:
        tell(len(volumes), "Writing", 0.0)
        result.write(outputs)
    return result


def _leader(scan: Scan, siblings: Iterable[Scan]) -> list[Volume]:
    """The siblings' brightest volume on the scan's grid, if that outshines the scan's own."""
    alike = (
        volume
        for sibling in siblings
        for volume in sibling.volumes
        if volume.shares_grid_with(scan.volumes[0]) and not volume.unsuitable
    )
    brightest = max(alike, key=_brightness, default=None)
    if brightest is None:
        return []
    # A scan that holds no image must fail as it would alone.
    own = max((_brightness(one) for one in scan.volumes if not one.unsuitable), default=0)
    return [brightest] if _brightness(brightest) > own > 0 else []


def _brightness(volume: Volume) -> float:
    return float(volume.finite_voxels().mean())
