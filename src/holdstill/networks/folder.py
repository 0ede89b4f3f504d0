"""A model is a folder: `config.json` and `weights.safetensors`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from holdstill.errors import HoldstillError
from holdstill.io.models import publish_model
from holdstill.networks.assessor import Assessor
from holdstill.networks.drcyclegan import DRCycleGAN
from holdstill.networks.moconet import MoCoNet
from holdstill.networks.model import DefaultModel, Model
from holdstill.networks.restorer import Restorer

FORMAT_VERSION = 2
"""Version 2 added the optional assessor and restorer, so version 1 loads as it is."""
CONFIG, WEIGHTS = "config.json", "weights.safetensors"
SHIPPED = Path(__file__).parent.parent / "models"
METHODS: dict[str, type[Model]] = {
    kind.method: kind for kind in (DefaultModel, MoCoNet, DRCycleGAN)
}


def model_folder(name_or_folder: str | Path) -> Path:
    """A method's name means its shipped model; write ./default for a folder of that name."""
    return SHIPPED / name_or_folder if name_or_folder in METHODS else Path(name_or_folder)


def load_model(name_or_folder: str | Path = "default", device: torch.device | None = None) -> Model:
    """The model, ready to run, in single precision whatever it was stored in."""
    folder = model_folder(name_or_folder)
    if name_or_folder in METHODS and not folder.is_dir():
        raise HoldstillError(
            f"{name_or_folder}: holdstill ships no weights for it; make some with `holdstill train "
            f"{name_or_folder}` and give their folder, as ./{name_or_folder} if it has that name"
        )
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if config["format_version"] > FORMAT_VERSION:
            raise HoldstillError(
                f"{folder}: the model has format version {config['format_version']}, and this "
                f"holdstill reads up to {FORMAT_VERSION}; upgrade holdstill"
            )
        model = METHODS[config["method"]](**config["settings"])
        model.load_state_dict(load_file(folder / WEIGHTS))
    except FileNotFoundError as error:
        raise HoldstillError(
            f"{folder}: not a model folder, which holds {CONFIG} and {WEIGHTS}"
        ) from error
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise HoldstillError(f"{folder}: the model is damaged ({cause})") from error
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise HoldstillError(f"{folder}: the model is damaged (its weights are not finite)")
    return model.eval().requires_grad_(False).to(device)


def get_learned_networks(model: Model) -> tuple[Assessor, Restorer]:
    """Return the assessor and the restorer of `model`, or the shipped ones if it lacks them."""
    if isinstance(model, DefaultModel) and model.assessor and model.restorer:
        return model.assessor, model.restorer
    return get_learned_networks(load_model("default", next(model.parameters()).device))


def save_model(
    model: Model,
    folder: Path,
    training: Mapping[str, Any],
    precision: torch.dtype = torch.float32,
) -> None:
    """Write the two files into `folder`. `training` records how the weights were made."""
    weights = {
        name: (tensor.to(precision) if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in model.state_dict().items()
    }
    config = {
        "format_version": FORMAT_VERSION,
        "method": model.method,
        "settings": model.settings,
        "training": dict(training),
    }
    publish_model(folder / CONFIG, config, folder / WEIGHTS, save(weights))
