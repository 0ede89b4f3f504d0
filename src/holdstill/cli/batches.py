"""Progress, summary and exit status of a run over many scans."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer
from rich.progress import MofNCompleteColumn, TimeRemainingColumn

from holdstill.cli.console import complain, note, print_json, progress_bar, say

if TYPE_CHECKING:
    from holdstill.workflows.batch import Runner
    from holdstill.workflows.tasks import Result


@contextmanager
def watched_runner(jobs: int, scheduler: str | None) -> Iterator[Runner]:
    from holdstill.workflows.batch import Runner

    with progress_bar(MofNCompleteColumn(), TimeRemainingColumn()) as bar:
        overall = bar.add_task("Finding scans", total=None)

        def on_start(count: int) -> None:
            bar.update(overall, description="Scans", total=count)

        def on_result(result: Result) -> None:
            bar.advance(overall)
            if bar.disable and not result.reused:
                (state,) = bar.tasks
                note(f"[{state.completed:.0f}/{state.total}] {result.task.name}: {result.status}")

        yield Runner(jobs, scheduler, on_start, on_result, note)


def print_scan(name: str, records: Sequence[Mapping[str, Any]], *, as_json: bool = False) -> None:
    if as_json:
        print_json(records)
        return
    for record in records:
        volume = f" (volume {record['volume']})" if len(records) > 1 else ""
        grade = f"grade {record['grade']}" if record["grade"] else "not graded"
        if record["status"] == "corrected" and record["grade_after"]:
            grade += f" -> {record['grade_after']}"
        say(f"{name}{volume}: {grade}. {record['summary']}")


def conclude(results: Sequence[Result], *, as_json: bool) -> None:
    """Exits with 1 if a scan failed, or if none could be worked on."""
    if as_json:
        print_json([record for result in results for record in result.records])
    for result in results:
        if result.succeeded and not as_json:
            print_scan(result.task.name, result.records)
    for result in results:
        if result.status == "skipped":
            note(f"skipped {result.task.name}: {result.records[0]['summary']}", "yellow")
    for result in results:
        if result.status == "failed":
            complain(f"{result.task.name}: {result.records[0]['summary']}")

    counts = Counter(result.status for result in results)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    reused = sum(result.reused for result in results)
    note(summary + (f" ({reused} done in an earlier run)" if reused else ""))
    if counts["failed"] or counts.keys() == {"skipped"}:
        raise typer.Exit(1)
