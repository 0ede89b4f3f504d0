"""What a training run is asked to do. Importing this loads no torch."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from holdstill.errors import HoldstillError
from holdstill.results import Axis

Method = Literal["default", "predictor", "moconet", "drcyclegan"]


@dataclass(frozen=True)
class Recipe:
    """The sizes of a run."""

    steps: int
    batch: int
    """Crops a step, in each process."""
    width: int
    """Channels in the network's first layer."""
    crop: int
    """Voxels: along readout for "drcyclegan", both axes for "moconet", else the phase axis."""
    learning_rate: float
    reuse: int
    """Steps taken for each new set of examples that is simulated."""


RECIPES: dict[Method, Recipe] = {
    "default": Recipe(30_000, 16, 48, 256, 0.002, 2),
    "predictor": Recipe(30_000, 24, 48, 256, 0.004, 1),
    "moconet": Recipe(75_000, 4, 64, 256, 0.001, 16),
    "drcyclegan": Recipe(70_000, 4, 64, 128, 0.0001, 4),
}
SMALLEST_CROP: dict[Method, int] = {"default": 32, "predictor": 32, "moconet": 32, "drcyclegan": 64}
FINE_TUNING_RATE = 0.2
"""The share of a recipe's learning rate that is used on weights that are trained already."""

_ONLY_FOR: dict[str, tuple[Method, ...]] = {
    "residual": ("moconet", "drcyclegan"),
    "muon": ("moconet", "drcyclegan"),
    "corrupted": ("drcyclegan",),
    "paired": ("default",),
    "network": ("default",),
    "phase_axis": ("default", "drcyclegan"),
    "sum_loss": ("drcyclegan",),
    "clean_artefacts": ("drcyclegan",),
    "critic_steps": ("drcyclegan",),
    "simulated_pairs": ("drcyclegan",),
}


@dataclass(frozen=True)
class Options:
    """A field that is None takes its value from the method's `Recipe`."""

    method: Method
    clean: Path | None
    output: Path
    corrupted: Path | None = None
    minutes: float | None = None
    steps: int | None = None
    batch: int | None = None
    width: int | None = None
    crop: int | None = None
    learning_rate: float | None = None
    reuse: int | None = None
    fine_tune: str | None = None
    """A model folder, or the name of a shipped model, to start from."""
    residual: bool = False
    muon: bool = False
    phase_axis: Axis | None = None
    sum_loss: bool = True
    clean_artefacts: bool = False
    critic_steps: int = 3
    simulated_pairs: bool = False
    cuda_graph: bool = False
    device: str = "auto"
    seed: int = 0
    network: Literal["restorer", "assessor"] | None = None
    """The one network of the default method to train. If None, both are."""
    paired: Path | None = None
    """A directory of real scans with motion and their motion-free rescans."""

    def __post_init__(self) -> None:
        if not (self.clean or self.paired):
            raise HoldstillError("--clean is required, unless the default method is given --paired")
        for field in fields(self):
            value, flag = getattr(self, field.name), "--" + field.name.replace("_", "-")
            if value == field.default:
                continue
            if self.method not in _ONLY_FOR.get(field.name, RECIPES):
                raise HoldstillError(f"{flag} does not apply to {self.method}")
            if type(value) in (int, float) and not 0 < value < float("inf"):
                raise HoldstillError(f"{flag} must be a positive number")
            if self.fine_tune and field.name in ("width", "residual", "clean_artefacts"):
                raise HoldstillError(f"{flag} cannot change the model that is being fine-tuned")
        smallest = SMALLEST_CROP[self.method]
        if self.recipe.crop % 16 or self.recipe.crop < smallest:
            raise HoldstillError(f"--crop must be a multiple of 16, and at least {smallest}")

    @property
    def recipe(self) -> Recipe:
        usual = RECIPES[self.method]
        rate = RECIPES["predictor" if self.muon else self.method].learning_rate
        return Recipe(
            self.steps or usual.steps,
            self.batch or usual.batch,
            self.width or usual.width,
            self.crop or usual.crop,
            self.learning_rate or rate * (FINE_TUNING_RATE if self.fine_tune else 1),
            self.reuse or usual.reuse,
        )
