"""`holdstill bids`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from holdstill.cli import options
from holdstill.cli.batches import conclude, watched_runner
from holdstill.cli.console import note


def bids(
    source: Annotated[Path, Argument(metavar="BIDS_DIR", help="The raw data set.")],
    output: Annotated[Path, Argument(metavar="OUTPUT_DIR", help="Runs may share it.")],
    level: Annotated[
        Literal["participant", "group"],
        Argument(metavar="LEVEL", help="Correct scans, or gather their grades on one page."),
    ],
    # BIDS Apps take several labels after one option; all but the first arrive here.
    more_labels: Annotated[list[str] | None, Argument(hidden=True, metavar="LABEL")] = None,
    labels: Annotated[
        list[str] | None,
        Option(
            "--participant-label",
            "--participant_label",
            metavar="LABEL...",
            help="Only these participants.",
        ),
    ] = None,
    layout: Annotated[
        Literal["derivative", "raw"],
        Option(help="raw: a complete data set with corrected anatomy and the rest linked."),
    ] = "derivative",
    phase_axis: options.PhaseAxis = None,
    fast: options.Fast = False,
    model: options.Model = "default",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    force: options.Force = False,
    as_json: options.Json = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    reports: options.Reports = True,
) -> None:
    """Correct the anatomical scans of a BIDS data set, as a BIDS App."""
    from holdstill.io.paths import make_usable_path
    from holdstill.workflows.bids.levels import run_group, run_participants
    from holdstill.workflows.tasks import Settings

    if more_labels and not labels:
        raise BadParameter(f"{more_labels[0]} must follow --participant-label")
    chosen = [*(labels or ()), *(more_labels or ())]
    if level == "group":
        results = run_group(source, output, labels=chosen, overwrite=overwrite, reports=reports)
        note(f"Group page: {make_usable_path(output / 'group.html')}")
    else:
        settings = Settings(phase_axis, fast, model, device, force, overwrite)
        with watched_runner(jobs, scheduler) as runner:
            results = run_participants(
                source,
                output,
                settings,
                runner,
                labels=chosen,
                raw=layout == "raw",
                reports=reports,
            )
    conclude(results, as_json=as_json)
