"""`holdstill demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from holdstill.cli import options
from holdstill.cli.console import say, steps


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where the scans and the report go.")
    ] = Path("holdstill-demo"),
    fast: options.Fast = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Move a real head, correct it, and print the error before and after."""
    with steps("Loading") as progress:
        from holdstill.api.demo import CREDIT, run_demo

        shown = run_demo(output, fast=fast, overwrite=overwrite, progress=progress)
    say(f"Image: {CREDIT}.")
    say(shown.correction.summary)
    say(f"{'':10}{'error':>8}{'PSNR':>10}{'SSIM':>8}{'grade':>7}")
    for name, scores, grade in (
        ("moved", shown.before, shown.correction.grade_before),
        ("corrected", shown.after, shown.correction.grade_after),
    ):
        fidelity = f"{scores.percentage_error:7.1f}%{scores.psnr:7.1f} dB{scores.ssim:8.3f}"
        say(f"{name:10}{fidelity}{grade:7}")
    say(f"Report: {shown.report}")
