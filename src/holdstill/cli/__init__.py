"""The command line: arguments, progress and messages.

Commands import the library inside their bodies, so that `--help` answers without loading torch.
"""

from collections.abc import Callable
from typing import Annotated

import typer

from holdstill import __version__
from holdstill.cli import assess, bids, correct, demo, evaluate, features, serve, simulate, train
from holdstill.cli.console import complain
from holdstill.errors import HoldstillError
from holdstill.startup import avoid_page_faults, import_without, run_without_teardown

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback would print the local variables, and with them patients' details.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, tuple[Callable[..., None], ...]] = {
    "Scans": (demo.demo, correct.correct, assess.assess),
    "Studies and sites": (bids.bids, serve.serve),
    "Methods": (simulate.simulate, evaluate.evaluate, train.train, features.features),
}
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"holdstill {__version__}")
        raise typer.Exit


@app.callback()
def _holdstill(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Remove motion artefacts from MRI scans, using only the reconstructed image.

    Research software, not a medical device.
    """
    # nibabel loads pydicom only to parse header extensions, which we pass on as bytes.
    import_without("nibabel", "pydicom")


def main() -> None:
    avoid_page_faults()
    try:
        app(prog_name="holdstill")
    except HoldstillError as error:
        complain(str(error))
        raise SystemExit(1) from None
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        raise SystemExit(1) from None


def run() -> None:
    """`main`, in a process of its own."""
    run_without_teardown(main)
