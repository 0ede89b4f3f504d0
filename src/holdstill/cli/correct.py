"""`holdstill correct`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import holdstill
from holdstill.cli import options
from holdstill.cli.batches import conclude, print_scan, watched_runner
from holdstill.cli.console import note, steps


def correct(
    inputs: options.Inputs,
    output: Annotated[
        Path, Option("--output", "-o", help="A file, or a folder for DICOM or for many scans.")
    ],
    phase_axis: options.PhaseAxis = None,
    fast: options.Fast = False,
    model: options.Model = "default",
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="Write a report; for many scans, the group page."),
    ] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    force: options.Force = False,
    as_json: options.Json = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    reports: options.Reports = True,
) -> None:
    """Remove motion artefacts. A scan that cannot be improved comes back unchanged."""
    from holdstill.workflows.single import output_for, read_then_load, select_single_scan

    scan = None if scheduler else select_single_scan(inputs, output, note)
    if scan is None:
        from holdstill.io.paths import make_usable_path
        from holdstill.workflows.batch import correct_batch
        from holdstill.workflows.tasks import Settings

        settings = Settings(phase_axis, fast, model, device, force, overwrite)
        with watched_runner(jobs, scheduler) as runner:
            results = correct_batch(
                inputs, output, settings, runner, page=report, reports=reports, notify=note
            )
        note(f"Group page: {make_usable_path(report or output / 'group.html')}")
        conclude(results, as_json=as_json)
        return

    with steps("Reading") as progress:
        source = read_then_load(scan, force=force)
        result = holdstill.correct(
            source,
            output_for(inputs[0], output),
            phase_axis=phase_axis,
            fast=fast,
            model=model,
            device=device,
            report=report,
            overwrite=overwrite,
            force=force,
            progress=progress,
        )
    print_scan(result.name, result.records(), as_json=as_json)
    note(f"Wrote {', '.join(map(str, result.files))}")
