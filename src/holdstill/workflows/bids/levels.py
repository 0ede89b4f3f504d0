"""The participant and group levels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from holdstill.api.outputs import Outputs
from holdstill.errors import HoldstillError
from holdstill.io import ScanFiles, names
from holdstill.io.acquisitions import find_siblings
from holdstill.io.companions import TRACE_ENDING
from holdstill.io.manifest import DIRECTORY_NAME, Manifest
from holdstill.report.group import Member
from holdstill.workflows.batch import Runner, check_inputs_are_kept
from holdstill.workflows.bids import dataset
from holdstill.workflows.bids.description import SOURCE_NAME, describe_output, has_raw_layout
from holdstill.workflows.bids.linking import RawLayoutWriter
from holdstill.workflows.bids.raw_layout import plan_raw_layout
from holdstill.workflows.summaries import Summaries, remove_stale_summaries
from holdstill.workflows.tasks import Result, Settings, Task
from holdstill.workflows.thumbnails import attach_thumbnail


def run_participants(
    source: Path,
    output: Path,
    settings: Settings,
    runner: Runner,
    *,
    labels: Sequence[str] = (),
    raw: bool = False,
    reports: bool = True,
) -> list[Result]:
    """Correct the participants' anatomy into a derivative, or with `raw` into a whole data set."""
    source, output = _resolve_directories(source, output)
    manifest = Manifest(output / DIRECTORY_NAME)
    participants = dataset.find_participants(source, labels)
    tasks = _create_tasks(participants, source, manifest, raw=raw, reports=reports)
    if not tasks and not raw:
        raise HoldstillError(f"{source}: has no anatomical scans of these participants")
    check_inputs_are_kept(tasks)
    describe_output(source, output, raw=raw)
    manifest.migrate_entries()
    readable_tasks = [task for task in tasks if not task.scan.error_message]
    siblings_by_scan = find_siblings([task.scan for task in readable_tasks])
    tasks = [replace(task, siblings=siblings_by_scan.get(task.scan, ())) for task in tasks]
    results = runner.run(tasks, settings)
    remove_stale_summaries(manifest, results)
    if raw:
        plan = plan_raw_layout(source, output, participants, results)
        entry_names = {path: task.name for task in readable_tasks for path in task.outputs.paths}
        RawLayoutWriter(
            plan, source, manifest, entry_names, overwrite=settings.overwrite
        ).write_files()
    return results


def run_group(
    source: Path,
    output: Path,
    *,
    labels: Sequence[str] = (),
    overwrite: bool = False,
    reports: bool = True,
) -> list[Result]:
    """Gather the participant level's results into `group.html` and `group.tsv`.

    The page pictures and links the scans that have a report, or none without `reports`.
    """
    source, output = _resolve_directories(source, output)
    manifest = Manifest(output / DIRECTORY_NAME)
    manifest.migrate_entries()
    stored = {entry.name: entry.result for entry in manifest.read_entries() if entry.result}
    if not stored:
        raise HoldstillError(f"{output}: has no results; run the participant level first")

    results = []
    participants = dataset.find_participants(source, labels)
    raw = has_raw_layout(output)
    for task in _create_tasks(participants, source, manifest, raw=raw, reports=reports):
        if task.name not in stored:
            results.append(Result.problem(task, "skipped", "awaits the participant level"))
            continue
        result = Result.from_records(task, stored[task.name]["records"])
        has_report = task.outputs.report and task.outputs.report.exists()
        results.append(attach_thumbnail(result) if has_report else result)
    summaries = Summaries(manifest, output / "group.tsv", output / "group.html", overwrite)
    summaries.check_paths()
    summaries.write_files(
        f"Motion in {source.name}", [_create_member(result) for result in results]
    )
    return results


def _resolve_directories(source: Path, output: Path) -> tuple[Path, Path]:
    source, output = source.resolve(), output.resolve()
    inside = output.relative_to(source).as_posix() if source in output.parents else ""
    if output == source or inside.startswith("sub-"):
        raise HoldstillError(f"{output}: the output would be written among the input's files")
    return source, output


def _create_tasks(
    participants: Sequence[Path], source: Path, manifest: Manifest, *, raw: bool, reports: bool
) -> list[Task]:
    def create_task(scan: ScanFiles) -> Task:
        name = scan.location.relative_to(source)
        image = manifest.root / (name if raw else name.with_name(_make_derivative_name(name)))
        report_stem = manifest.root / "reports" / name.parts[0] / name.name
        outputs = Outputs(
            image=image,
            sidecar=names.beside(image, ".json"),
            trace=names.beside(report_stem, TRACE_ENDING),
            report=names.beside(report_stem, "_report.html") if reports else None,
        )
        sources = {"Sources": [f"bids:{SOURCE_NAME}:{name.as_posix()}"]}
        defaults = {} if raw else {"SkullStripped": False}
        return Task(name.as_posix(), scan, outputs, manifest, sources, defaults)

    return [create_task(scan) for scan in dataset.find_anatomy(source, participants)]


def _make_derivative_name(image: Path) -> str:
    entities, suffix = dataset.parse_name(image)
    earlier = entities.pop("desc", None)
    entities["desc"] = f"{earlier}Holdstill" if earlier else "holdstill"
    pairs = [f"{key}-{value}" for key, value in entities.items()]
    return "_".join([*pairs, suffix + names.suffix_of(image.name)])


def _create_member(result: Result) -> Member:
    entities, suffix = dataset.parse_name(result.task.scan.location)
    labels = {"participant_id": Path(result.task.name).parts[0], "suffix": suffix}
    if "ses" in entities:
        labels["session_id"] = f"ses-{entities['ses']}"
    member = result.as_member()
    report = member.report if member.report and member.report.exists() else None
    return replace(member, name=Path(member.name).name, labels=labels, report=report)
