"""`holdstill evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import holdstill
from holdstill.cli import options
from holdstill.cli.console import print_json, say, steps
from holdstill.startup import load_torch

_LINES = {
    "percentage_error": "percentage error   {:.2f} %",
    "psnr": "PSNR               {:.2f} dB",
    "ssim": "SSIM               {:.4f}",
    "edge_strength": "edge strength      {:.2f}",
    "reference_edge_strength": "  of the reference {:.2f}",
    "niqe": "NIQE               {:.2f}",
    "shift_mm": "registered by      {0[0]:.2f}, {0[1]:.2f}, {0[2]:.2f} mm",
    "turn_deg": "  and              {0[0]:.2f}, {0[1]:.2f}, {0[2]:.2f} degrees",
}


def evaluate(
    image: Annotated[Path, Argument(metavar="IMAGE", help="The scan to score.")],
    reference: Annotated[
        Path | None, Option(metavar="CLEAN", help="A still scan to compare it with.")
    ] = None,
    register: Annotated[
        bool, Option("--register", help="Align the reference rigidly first, as a rescan needs.")
    ] = False,
    niqe_model: Annotated[
        Path | None, Option(metavar="DIR", help="A NIQE model that `train niqe` made.")
    ] = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Score a scan: edge strength and NIQE, and with a reference error, PSNR and SSIM."""
    with steps("Measuring"):
        load_torch()
        evaluations = holdstill.evaluate(
            image, reference, register=register, niqe_model=niqe_model, device=device
        )
    if as_json:
        print_json([evaluation.record() for evaluation in evaluations])
        return
    for evaluation in evaluations:
        volume = f" (volume {evaluation.volume})" if len(evaluations) > 1 else ""
        say(evaluation.input + volume)
        for name, line in _LINES.items():
            if (value := getattr(evaluation, name)) is not None:
                say("  " + line.format(value))
