"""`holdstill simulate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import holdstill
from holdstill.cli import options
from holdstill.cli.console import say, steps
from holdstill.results import Axis

_ACQUISITION, _SCANNER = "Acquisition", "Scanner"


def simulate(
    scan: Annotated[Path, Argument(metavar="INPUT", help="A still scan.")],
    output: Annotated[Path, Option("--output", "-o", help="A file, or a folder for DICOM.")],
    motion: Annotated[
        str,
        Option(
            metavar="KIND|TRACE.tsv",
            help="realistic, sudden, nod, drift, breath, or a trace to follow.",
        ),
    ] = "sudden",
    severity: Annotated[
        float,
        Option(
            min=0,
            metavar="X",
            help="The largest shift in mm and turn in degrees; a breath travels 4X mm.",
        ),
    ] = 2.0,
    movements: Annotated[
        int | None,
        Option(min=1, metavar="N", help="How many jumps, nods or breaths. Random if left out."),
    ] = None,
    deform: Annotated[
        bool | None, Option(help="Move the front more than the back, as breath does.")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Drawn and printed if left out.")
    ] = None,
    phase_axis: Annotated[
        Axis | None,
        Option(
            metavar=options.AXIS_NAMES,
            case_sensitive=False,
            help="By default the trace's, else the header's, else AP.",
            rich_help_panel=_ACQUISITION,
        ),
    ] = None,
    order: Annotated[
        Literal["linear", "centric", "multishot"],
        Option(
            metavar="ORDER",
            help="Of reading the lines: linear, centric or multishot.",
            rich_help_panel=_ACQUISITION,
        ),
    ] = "linear",
    shots: Annotated[
        int,
        Option(
            min=1, metavar="N", help="Echo trains, for multishot.", rich_help_panel=_ACQUISITION
        ),
    ] = 16,
    coils: Annotated[
        int,
        Option(min=1, max=128, metavar="N", help="Receive coils.", rich_help_panel=_ACQUISITION),
    ] = 1,
    phase: Annotated[
        float,
        Option(
            min=0, metavar="X", help="Radians of smooth image phase.", rich_help_panel=_ACQUISITION
        ),
    ] = 0.0,
    noise: Annotated[
        float,
        Option(
            min=0,
            metavar="X",
            help="Noise, as a share of bright tissue.",
            rich_help_panel=_ACQUISITION,
        ),
    ] = 0.0,
    acceleration: Annotated[
        int, Option(help="Parallel imaging; needs twice as many coils.", rich_help_panel=_SCANNER)
    ] = 1,
    calibration_lines: Annotated[
        int,
        Option(help="Central lines that calibrate GRAPPA; 0 is SENSE.", rich_help_panel=_SCANNER),
    ] = 0,
    shot_duration: Annotated[
        float,
        Option(help="A shot's length, as a fraction of the TR.", rich_help_panel=_SCANNER),
    ] = 0.0,
    partial_fourier: Annotated[
        float, Option(help="The share of the lines that is read.", rich_help_panel=_SCANNER)
    ] = 1.0,
    phase_resolution: Annotated[
        float, Option(help="The central share that is read.", rich_help_panel=_SCANNER)
    ] = 1.0,
    oversampling: Annotated[
        float, Option(help="Extra field of view, as a share.", rich_help_panel=_SCANNER)
    ] = 0.0,
    distortion: Annotated[
        float, Option(help="Distortion correction at the edge, in mm.", rich_help_panel=_SCANNER)
    ] = 0.0,
    shading: Annotated[
        float,
        Option(help="Intensity correction: log gain at the centre.", rich_help_panel=_SCANNER),
    ] = 0.0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    force: options.Force = False,
) -> None:
    """Add motion artefacts to a still scan, and write the motion beside it."""
    from holdstill.workflows.single import output_for, read_then_load

    output = output_for(scan, output)
    with steps("Simulating"):
        source = read_then_load(scan, force=force)
        result = holdstill.simulate(
            source,
            output,
            motion=motion,
            phase_axis=phase_axis,
            severity=severity,
            movements=movements,
            order=order,
            shots=shots,
            coils=coils,
            phase=phase,
            noise=noise,
            deform=deform,
            scanner=holdstill.Scanner(
                acceleration=acceleration,
                partial_fourier=partial_fourier,
                phase_resolution=phase_resolution,
                oversampling=oversampling,
                distortion=distortion,
                shading=shading,
                calibration_lines=calibration_lines,
                shot_duration=shot_duration,
            ),
            seed=seed,
            device=device,
            overwrite=overwrite,
            force=force,
        )
    say(f"{output}: moved along {result.motion.phase_axis} with seed {result.seed}.")
    say(f"{result.trace}: the motion, which --motion replays.")
