"""`holdstill train`."""

from pathlib import Path
from typing import Annotated, Literal

from rich.progress import TaskProgressColumn
from typer import Argument, Option

from holdstill.cli import options as shared
from holdstill.cli.console import note, progress_bar, say
from holdstill.errors import HoldstillError
from holdstill.training.options import Options
from holdstill.workflows.extras import require_extra

_SIZE = "Sizes (by default those of the method's paper or recipe)"
_GAN = "DR-CycleGAN"


def train(
    method: Annotated[
        Literal["default", "predictor", "moconet", "drcyclegan", "niqe"],
        Argument(help="What to train; niqe refits the score that `evaluate` gives."),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The model folder. A run in it resumes.")
    ],
    clean: Annotated[
        Path | None, Option(metavar="DIR", help="Scans without motion, in any format.")
    ] = None,
    paired: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Real pairs for the default method: NAME_moved and NAME_rescan, or BIDS runs.",
        ),
    ] = None,
    network: Annotated[
        Literal["restorer", "assessor"] | None,
        Option(help="Train only this network of the default method."),
    ] = None,
    minutes: Annotated[float | None, Option(help="Stop after this much training in all.")] = None,
    steps: Annotated[int | None, Option(help="Stop after this many steps in all.")] = None,
    fine_tune: Annotated[
        str | None,
        Option(metavar="MODEL", help='Start from a model folder, or from "default".'),
    ] = None,
    residual: Annotated[
        bool,
        Option("--residual", help="Let a paper's network draw only the change."),
    ] = False,
    muon: Annotated[
        bool, Option("--muon", help="Train a paper's network with the Muon optimiser.")
    ] = False,
    device: shared.Device = "auto",
    cuda_graph: Annotated[
        bool, Option("--cuda-graph", help="Replay each step as a CUDA graph. Experimental.")
    ] = False,
    seed: Annotated[int, Option(help="Decides the split, the first weights and the motion.")] = 0,
    width: Annotated[
        int | None, Option(help="Channels in the first layer.", rich_help_panel=_SIZE)
    ] = None,
    batch: Annotated[
        int | None, Option(help="Crops a step, in each process.", rich_help_panel=_SIZE)
    ] = None,
    crop: Annotated[
        int | None, Option(help="A crop's size in voxels.", rich_help_panel=_SIZE)
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="At its highest.", rich_help_panel=_SIZE)
    ] = None,
    reuse: Annotated[
        int | None, Option(help="Steps between new simulations.", rich_help_panel=_SIZE)
    ] = None,
    corrupted: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Scans with motion. If left out, --clean is a mixed folder to sort by grade.",
            rich_help_panel=_GAN,
        ),
    ] = None,
    phase_axis: shared.PhaseAxis = None,
    critic_steps: Annotated[
        int, Option(help="Discriminator steps for each generator step.", rich_help_panel=_GAN)
    ] = Options.critic_steps,
    sum_loss: Annotated[bool, Option(help="The column-sum loss.", rich_help_panel=_GAN)] = True,
    clean_artefacts: Annotated[
        bool,
        Option(
            "--clean-artefacts",
            help="Give clean images an artefact encoder too.",
            rich_help_panel=_GAN,
        ),
    ] = False,
    simulated_pairs: Annotated[
        bool,
        Option(
            "--simulated-pairs",
            help="Also learn from breathing simulated on the clean scans. Not in the paper.",
            rich_help_panel=_GAN,
        ),
    ] = False,
) -> None:
    """Train a model on your own scans, for `correct --model`."""
    if method == "niqe":
        if clean is None or paired:
            raise HoldstillError("niqe requires --clean, and does not take --paired")
        from holdstill.training.niqe import refit_niqe

        say(f"{output}: NIQE fitted to {refit_niqe(clean, output, note)} scans")
        return
    options = Options(
        method=method,
        clean=clean,
        paired=paired,
        network=network,
        output=output,
        corrupted=corrupted,
        minutes=minutes,
        steps=steps,
        batch=batch,
        width=width,
        crop=crop,
        learning_rate=learning_rate,
        reuse=reuse,
        fine_tune=fine_tune,
        residual=residual,
        muon=muon,
        phase_axis=phase_axis,
        sum_loss=sum_loss,
        clean_artefacts=clean_artefacts,
        critic_steps=critic_steps,
        simulated_pairs=simulated_pairs,
        cuda_graph=cuda_graph,
        device=device,
        seed=seed,
    )
    require_extra("train", "training")
    from holdstill.training import run
    from holdstill.training.loop import Status, describe

    with progress_bar(TaskProgressColumn()) as bar:
        task = bar.add_task("Reading scans", total=None)

        def watch(status: Status) -> None:
            text = f"Step {status.step}: {describe(status.losses)}"
            bar.update(task, description=text, total=1, completed=status.progress)

        run.train(options, note=note, watch=watch)
