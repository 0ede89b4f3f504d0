"""The files that one scan's result goes into. They appear together or not at all."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from holdstill.errors import HoldstillError
from holdstill.io import companions, names
from holdstill.io.paths import make_usable_path
from holdstill.io.publishing import CommitHook, Publication
from holdstill.io.sidecars import as_json
from holdstill.io.targets import InputFiles, OutputTarget, resolve_target
from holdstill.io.writing import find_stale_sidecars, resolve_image_target, stage_scan
from holdstill.scan import Scan


def check_page_name(page: Path) -> None:
    if page.suffix.lower() not in (".html", ".htm"):
        raise HoldstillError(f"{page}: a report's name ends with .html")


@dataclass
class Outputs:
    """The output paths of one scan. Call `check` before the work and `write` after it."""

    image: Path | None = None
    trace: Path | None = None
    sidecar: Path | None = None
    report: Path | None = None
    targets: dict[Path, OutputTarget] = field(default_factory=dict, init=False, repr=False)
    """Set by `check`: the target of each path, and of each stale file that `write` removes."""
    before_commit: CommitHook | None = field(default=None, init=False, repr=False)

    @classmethod
    def beside(
        cls,
        scan: Scan,
        image: str | PathLike[str] | None,
        report: str | PathLike[str] | None = None,
    ) -> Outputs:
        """Put the motion trace next to `image`, and a sidecar too if `scan` has one."""
        report_path = None if report is None else make_usable_path(report)
        if image is None:
            return cls(report=report_path)
        image_path = make_usable_path(image)
        sidecar = names.beside(image_path, ".json")
        # scan.nii and scan.nii.gz share a sidecar, which is an input.
        writes_sidecar = scan.sidecar and not _is_input_sidecar(sidecar, scan)
        trace = names.beside(image_path, companions.TRACE_ENDING)
        return cls(image_path, trace, sidecar if writes_sidecar else None, report_path)

    @property
    def image_data(self) -> Path | None:
        """The data file of `image`, if that is the header of a two-file format."""
        return names.get_output_data_path(self.image) if self.image else None

    @property
    def paths(self) -> list[Path]:
        paths = (self.image, self.image_data, self.trace, self.sidecar, self.report)
        return [path for path in paths if path]

    def places(self, record: Mapping[str, Any]) -> dict[str, str | None]:
        """Return the `output` and `motion_file` fields for the `record` of one volume."""
        if not self.image:
            return {}
        trace = str(self.trace) if record.get("motion") else None
        return {"output": str(self.image), "motion_file": trace}

    def check(
        self,
        scan: Scan,
        *,
        overwrite: bool,
        also_read: Iterable[Path] = (),
        stale_paths: Iterable[Path] = (),
    ) -> None:
        """Resolve and validate all paths, and record what `write` may replace or remove.

        `also_read` are the inputs besides `scan.files`. `stale_paths` are files that describe
        the previous result, and that `write` removes.
        """
        inputs = InputFiles([*scan.files, *also_read])
        targets, stale_paths = {}, list(stale_paths)
        if self.image:
            image = resolve_image_target(scan, self.image, inputs, overwrite=overwrite)
            targets[self.image] = image
            if self.sidecar != names.beside(self.image, ".json"):
                stale_paths += find_stale_sidecars(scan, image, InputFiles(scan.files))
        if self.report:
            check_page_name(self.report)
        for path in filter(None, (self.image_data, self.trace, self.sidecar, self.report)):
            targets[path] = resolve_target(path, inputs, overwrite=overwrite)
        if self.image and self.sidecar:
            sidecar = targets[self.sidecar].location
            companions.check_sidecar_is_unshared(sidecar, image.location, scan.sidecar)
        report = targets[self.report].location if self.report else None
        if self.image and report and report.is_relative_to(image.location):
            raise HoldstillError(f"{self.report}: the report cannot be inside the output series")
        for path in stale_paths:
            target = resolve_target(path, inputs, overwrite=overwrite)
            if all(target.location != other.location for other in targets.values()):
                targets[path] = target
        self.targets = targets

    def write(
        self,
        scan: Scan,
        *,
        trace: str | None = None,
        sidecar: Mapping[str, Any] | None = None,
        report: str | None = None,
    ) -> None:
        """Publish `scan` and the given texts. `sidecar` has the fields to add to the input's."""
        texts = {
            self.trace: trace,
            self.sidecar: as_json({**scan.sidecar, **(sidecar or {})}),
            self.report: report,
        }
        with Publication(self.targets.values(), before_commit=self.before_commit) as publication:
            if self.image:
                data_target = self.targets[self.image_data] if self.image_data else None
                stage_scan(scan, self.targets[self.image], publication, data_target)
            for path, text in texts.items():
                if path and text:
                    publication.write_text(self.targets[path], text)


def _is_input_sidecar(sidecar: Path, scan: Scan) -> bool:
    return any(file.resolve() == sidecar.resolve() for file in scan.files)
