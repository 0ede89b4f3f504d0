"""`holdstill.assess`."""

from dataclasses import dataclass
from pathlib import Path

from holdstill.api import records
from holdstill.api.engine import ready_model, working_on
from holdstill.api.inputs import ScanLike, VoxelSize, candidate_axes, open_scan, tensors
from holdstill.correction import pipeline
from holdstill.results import GRADE_NAMES, Assessment, Axis, Outcome


@dataclass(frozen=True)
class Grading:
    """How much a scan moved. Of several volumes, the properties describe the worst."""

    name: str
    outcomes: tuple[Outcome, ...]
    """One for each volume."""

    @property
    def worst(self) -> Outcome:
        return max(self.outcomes, key=lambda one: one.before.estimated_error if one.before else -1)

    @property
    def assessment(self) -> Assessment | None:
        """The estimated error and each line's damage. None if the scan is too small to judge."""
        return self.worst.before

    @property
    def grade(self) -> int | None:
        """1 (still) to 5 (severe)."""
        return self.assessment.grade if self.assessment else None

    @property
    def phase_axis(self) -> Axis | None:
        return self.assessment.phase_axis if self.assessment else None

    @property
    def summary(self) -> str:
        return self.worst.summary

    def records(self) -> list[records.Record]:
        """What `--json` prints."""
        return [
            records.assessment_record(self.name, index, outcome.before, outcome.summary)
            for index, outcome in enumerate(self.outcomes)
        ]


def assess(
    scan: ScanLike,
    *,
    voxel_size: VoxelSize = None,
    phase_axis: Axis | None = None,
    model: str | Path = "default",
    device: str = "auto",
    force: bool = False,
) -> Grading:
    """Grade a scan's motion and find its slow phase-encoding axis. Options are as in `correct`."""
    source = open_scan(scan, voxel_size, force=force)
    network, where = ready_model(model, device)
    outcomes = []
    for volume, voxels in tensors(source, where, allow_label_maps=force):
        if isinstance(voxels, str):
            outcomes.append(Outcome(None, None, False, voxels))
            continue
        axes = candidate_axes(volume, phase_axis)
        with working_on(source):
            found = pipeline.assess(voxels, volume.spacing, network, axes=axes)
        outcomes.append(Outcome(found, None, False, _describe(found)))
    return Grading(source.name, tuple(outcomes))


def _describe(found: Assessment | None) -> str:
    if found is None:
        return "Too small or too empty to judge."
    if found.grade == 1:
        return "No motion found."
    return f"{GRADE_NAMES[found.grade].capitalize()} motion along {found.phase_axis}."
