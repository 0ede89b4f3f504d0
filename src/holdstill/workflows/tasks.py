"""What a worker is told and what it answers: paths and plain values, never voxels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from holdstill.api.outputs import Outputs
from holdstill.api.records import Record, problem_record
from holdstill.io import ScanFiles
from holdstill.io.manifest import Manifest
from holdstill.io.redaction import redact_records
from holdstill.report.group import Member
from holdstill.results import Axis


@dataclass(frozen=True)
class Settings:
    """The options of `holdstill.correct` that hold for a whole run."""

    phase_axis: Axis | None = None
    fast: bool = False
    model: str = "default"
    device: str = "auto"
    force: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class Task:
    """Correct one scan, or only assess it if there is no image among the outputs."""

    name: str
    """Unique in its run: the scan's path from the top of the input."""
    scan: ScanFiles
    outputs: Outputs
    manifest: Manifest | None
    sidecar: Mapping[str, Any] = field(default_factory=dict)
    """Fields to set in the output's sidecar."""
    sidecar_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Fields to set there unless the input's has them."""
    siblings: tuple[ScanFiles, ...] = ()
    """The other scans of its acquisition, with which it shares one estimate of the motion."""
    needs_thumbnail: bool = False
    """Whether the run writes a group page with pictures."""


@dataclass(frozen=True)
class Result:
    task: Task
    records: list[Record]
    thumbnail: str | None = None
    reused: bool = False
    """Whether an earlier run had done the work."""
    supersedes_result: bool = False
    """Whether it replaces a different result of an earlier run, whose summaries are now stale."""

    @classmethod
    def problem(cls, task: Task, status: str, message: str) -> Result:
        name = str(task.scan.location)
        return cls(task, [problem_record(name, status, message.removeprefix(f"{name}: "))])

    @classmethod
    def from_records(cls, task: Task, records: list[Record], *, reused: bool = False) -> Result:
        """Return the result for `records`, with their path fields set from `task`."""
        outputs = task.outputs if cls(task, records).succeeded else Outputs()
        input_field = {"input": str(task.scan.location)}
        # `input` is merged twice, to be the first field and to replace an existing value.
        completed = [input_field | one | input_field | outputs.places(one) for one in records]
        return cls(task, completed, reused=reused)

    @property
    def status(self) -> str:
        statuses = {record["status"] for record in self.records}
        order = ("failed", "corrected", "unchanged", "assessed", "skipped")
        return next(status for status in order if status in statuses)

    @property
    def succeeded(self) -> bool:
        return self.status not in ("failed", "skipped")

    def redact_records(self) -> list[Record]:
        """Return the records without local paths, for files that may be shared."""
        task = self.task
        paths: list[Path] = [task.scan.location, *task.scan.files, *task.outputs.paths]
        return redact_records(self.records, paths)

    def as_member(self) -> Member:
        report = self.task.outputs.report if self.succeeded else None
        return Member(self.task.name, self.redact_records(), self.thumbnail, report)
