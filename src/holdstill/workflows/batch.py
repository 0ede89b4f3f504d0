"""Correcting or assessing every scan in some files and directory trees."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from holdstill.api.outputs import Outputs
from holdstill.errors import HoldstillError
from holdstill.io import ScanFiles, find_scans, names
from holdstill.io.acquisitions import find_siblings
from holdstill.io.companions import TRACE_ENDING
from holdstill.io.manifest import DIRECTORY_NAME, Manifest
from holdstill.io.paths import resolve_output_path
from holdstill.io.targets import InputFiles, check_writable_directory
from holdstill.workflows.cluster import run_on_cluster
from holdstill.workflows.pool import run_locally
from holdstill.workflows.selection import select_scans
from holdstill.workflows.summaries import Summaries, remove_stale_summaries
from holdstill.workflows.tasks import Result, Settings, Task


@dataclass(frozen=True)
class Runner:
    """Where tasks run, and who hears of each result."""

    jobs: int = 1
    scheduler: str | None = None
    on_start: Callable[[int], None] = lambda count: None
    on_result: Callable[[Result], None] = lambda result: None
    on_notice: Callable[[str], None] = lambda message: None

    def run(self, tasks: Sequence[Task], settings: Settings) -> list[Result]:
        """The results, in the order of the tasks."""
        self.on_start(len(tasks))
        results = {}
        with closing(
            run_on_cluster(tasks, settings, self.scheduler, self.on_notice)
            if self.scheduler
            else run_locally(tasks, settings, self.jobs)
        ) as arriving:
            for result in arriving:
                results[result.task.name] = result
                self.on_result(result)
        return [results[task.name] for task in tasks]


def correct_batch(
    inputs: Sequence[Path],
    output: Path,
    settings: Settings,
    runner: Runner,
    *,
    page: Path | None = None,
    reports: bool = True,
    notify: Callable[[str], None] = lambda message: None,
) -> list[Result]:
    """Mirror `inputs` in `output`, with `group.html`, `group.tsv` and `reports/`.

    Without `reports`, the group page has pictures only if `page` names it.
    """
    directory = output.resolve()
    if names.format_of(output.name) or directory.is_file():
        raise HoldstillError(f"{output}: a batch needs a directory as its output")
    scans = select_scans(inputs, directory, notify)
    manifest = Manifest(directory / DIRECTORY_NAME)
    trace_stems = _choose_distinct_stems(scans)
    sidecar_stems = _choose_distinct_stems([name for name, scan in scans.items() if scan.sidecars])
    siblings_by_scan = find_siblings(scans.values())
    tasks = [
        Task(
            name,
            scan,
            Outputs(
                image=directory / name,
                trace=directory / f"{trace_stems[name]}{TRACE_ENDING}",
                sidecar=directory / f"{sidecar_stems[name]}.json" if scan.sidecars else None,
                report=directory / "reports" / f"{name}.html" if reports else None,
            ),
            manifest,
            siblings=siblings_by_scan[scan],
            needs_thumbnail=reports or page is not None,
        )
        for name, scan in scans.items()
    ]
    page = resolve_output_path(page) if page else directory / "group.html"
    summaries = Summaries(manifest, directory / "group.tsv", page, settings.overwrite)
    return _run_batch(tasks, settings, runner, summaries, _find_covered_scans(inputs, manifest))


def assess_batch(
    inputs: Sequence[Path],
    settings: Settings,
    runner: Runner,
    *,
    table: Path | None = None,
    page: Path | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> list[Result]:
    """Grade `inputs`. The reports go beside `page`, and the manifest beside `table` or `page`."""
    if table and table.suffix.lower() != ".tsv":
        raise HoldstillError(f"{table}: a table's name ends with .tsv")
    table, page = (resolve_output_path(path) if path else None for path in (table, page))
    primary = table or page
    manifest = Manifest(primary.with_name(f"{DIRECTORY_NAME}-{primary.stem}")) if primary else None
    report_directory = page.with_name(f"{page.stem}_reports") if page else None
    tasks = [
        Task(
            name,
            scan,
            Outputs(report=report_directory / f"{name}.html" if report_directory else None),
            manifest,
            needs_thumbnail=page is not None,
        )
        for name, scan in select_scans(inputs, None, notify).items()
    ]
    if manifest is None:
        return runner.run(tasks, settings)
    return _run_batch(tasks, settings, runner, Summaries(manifest, table, page, settings.overwrite))


def check_inputs_are_kept(
    tasks: Sequence[Task],
    other_outputs: Sequence[Path] = (),
    other_inputs: Sequence[ScanFiles] = (),
) -> None:
    """Raise if an output is an input of any of `tasks`. A task itself checks only its own."""
    scans = [*(task.scan for task in tasks), *other_inputs]
    input_files = InputFiles(file for scan in scans for file in scan.files)
    paths = (*(path for task in tasks for path in task.outputs.paths), *other_outputs)
    for path in filter(os.path.lexists, paths):
        if input_files.includes(path):
            raise HoldstillError(f"{path}: the outputs would replace inputs")


def _run_batch(
    tasks: list[Task],
    settings: Settings,
    runner: Runner,
    summaries: Summaries,
    other_inputs: Sequence[ScanFiles] = (),
) -> list[Result]:
    manifest = summaries.manifest
    check_inputs_are_kept(tasks, summaries.paths, other_inputs)
    check_writable_directory(manifest.directory, manifest.root)
    summaries.check_paths()
    manifest.migrate_entries()
    results = runner.run(tasks, settings)
    remove_stale_summaries(manifest, results)
    summaries.write_files("Motion in this batch", [result.as_member() for result in results])
    return results


def _find_covered_scans(inputs: Sequence[Path], manifest: Manifest) -> list[ScanFiles]:
    """Return the scans in an input's subdirectory that is used as the output for the first time."""
    is_inside = any(manifest.root.is_relative_to(path.resolve()) for path in inputs)
    is_first_use = manifest.root.is_dir() and not manifest.directory.exists()
    return find_scans(manifest.root) if is_inside and is_first_use else []


def _choose_distinct_stems(scan_names: Collection[str]) -> dict[str, str]:
    """Each name without its suffix, or whole where two would then be alike."""
    stems = {name: names.stem_of(name) for name in scan_names}
    counts = Counter(stems.values())
    return {name: stem if counts[stem] == 1 else name for name, stem in stems.items()}
