"""The optional parts of an installation."""

from importlib.util import find_spec

from holdstill.errors import HoldstillError

_MODULES = {
    "cluster": ("distributed",),
    "pacs": ("pynetdicom",),
    "train": ("accelerate", "tensorboard"),
}


def require_extra(extra: str, command: str) -> None:
    if not all(find_spec(module) for module in _MODULES[extra]):
        raise HoldstillError(
            f'{command} needs the "{extra}" extra: pip install ".[{extra}]" in a clone'
        )
