"""`holdstill features`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from holdstill.cli import options
from holdstill.cli.console import say
from holdstill.results import Axis


def features(
    scan: Annotated[Path, Argument(metavar="INPUT", help="A file or DICOM folder.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.png", help="The picture.")],
    model: options.Model,
    phase_axis: Annotated[
        Axis,
        Option(metavar=options.AXIS_NAMES, case_sensitive=False, help="The axis to draw upwards."),
    ] = "AP",
    overwrite: options.Overwrite = False,
) -> None:
    """Draw MoCoNet's encoder and decoder feature maps for the middle slice of a scan."""
    from holdstill.report.features import export_features

    export_features(scan, output, model=model, phase_axis=phase_axis, overwrite=overwrite)
    say(f"{output}: written")
