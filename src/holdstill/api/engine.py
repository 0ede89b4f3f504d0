"""The model and the device that the verbs run on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import torch

from holdstill.errors import HoldstillError
from holdstill.networks.devices import choose_device
from holdstill.networks.folder import CONFIG, WEIGHTS, load_model, model_folder
from holdstill.networks.model import Model
from holdstill.scan import Scan


def model_files(model: str | Path) -> list[Path]:
    return [model_folder(model).absolute() / name for name in (CONFIG, WEIGHTS)]


def ready_model(model: str | Path, device: str) -> tuple[Model, torch.device]:
    """Load a model, or reuse the last one if its files are as they were."""
    chosen = choose_device(device)
    stamp = tuple((file, file.stat().st_ctime_ns) for file in model_files(model) if file.exists())
    return _load(model, chosen, stamp), chosen


@lru_cache(maxsize=1)
def _load(model: str | Path, device: torch.device, stamp: object) -> Model:
    return load_model(model, device)


@contextmanager
def working_on(scan: Scan) -> Iterator[None]:
    """Name the scan in what the numerical work raises for the user."""
    try:
        yield
    except HoldstillError as error:
        raise type(error)(f"{scan.name}: {error}") from error
    except (MemoryError, RuntimeError) as error:
        # On the CPU, torch reports a failed allocation as a plain RuntimeError.
        on_cpu = "can't allocate" in str(error)
        if on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise HoldstillError(f"{scan.name}: the device has too little memory for it") from error
        raise
