"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from holdstill.results import AXES, Axis

AXIS_NAMES = "|".join(AXES)
"""Typer would show the choices in lower case, unlike every result and page."""

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT", help="Files, DICOM folders or folders of scans.")
]
PhaseAxis = Annotated[
    Axis | None,
    Option(
        metavar=AXIS_NAMES,
        case_sensitive=False,
        help="The slow phase-encoding axis. Found if left out.",
    ),
]
Fast = Annotated[
    bool, Option("--fast", help="Only restore with the network; do not estimate the motion.")
]
Model = Annotated[
    str, Option(metavar="DIR", show_default=False, help="A model folder that `train` made.")
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where to compute.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace outputs that exist. Inputs are never replaced.")
]
Force = Annotated[
    bool,
    Option(
        "--force", help="Process localisers, maps, masks, EPI, non-Cartesian and derived scans."
    ),
]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]

_MANY = "Many scans"
Jobs = Annotated[
    int, Option(min=1, metavar="N", help="Scans to work on at once.", rich_help_panel=_MANY)
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.", rich_help_panel=_MANY)
]
Reports = Annotated[bool, Option(help="Write a report for each scan.", rich_help_panel=_MANY)]
