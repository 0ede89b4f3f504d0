"""`holdstill assess`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import holdstill
from holdstill.cli import options
from holdstill.cli.batches import conclude, print_scan, watched_runner
from holdstill.cli.console import note, steps


def assess(
    inputs: options.Inputs,
    table: Annotated[
        Path | None, Option("--output", "-o", metavar="TABLE.tsv", help="Write a table.")
    ] = None,
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="Write a group page, and a report for each scan."),
    ] = None,
    phase_axis: options.PhaseAxis = None,
    model: options.Model = "default",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    force: options.Force = False,
    as_json: options.Json = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
) -> None:
    """Grade motion from 1 (still) to 5 (severe), and find the phase-encoding axis."""
    from holdstill.workflows.single import read_then_load, select_single_scan

    scan = None if table or report or scheduler else select_single_scan(inputs, None, note)
    if scan is None:
        from holdstill.workflows.batch import assess_batch
        from holdstill.workflows.tasks import Settings

        settings = Settings(phase_axis, False, model, device, force, overwrite)
        with watched_runner(jobs, scheduler) as runner:
            results = assess_batch(inputs, settings, runner, table=table, page=report, notify=note)
        conclude(results, as_json=as_json)
        return

    with steps("Assessing"):
        source = read_then_load(scan, force=force)
        result = holdstill.assess(
            source, phase_axis=phase_axis, model=model, device=device, force=force
        )
    print_scan(result.name, result.records(), as_json=as_json)
