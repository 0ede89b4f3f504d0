"""Writing the configuration and the weights of a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from holdstill.errors import HoldstillError
from holdstill.io.publishing import Publication
from holdstill.io.sidecars import as_json, read_json
from holdstill.io.targets import resolve_target

_REQUIRED_FIELDS = {"format_version", "method", "settings"}


def publish_model(
    config_path: Path, config: Mapping[str, Any], weights_path: Path, weights: bytes
) -> None:
    """Write both files. Only an earlier holdstill model is replaced, and it is never absent."""
    config_target = resolve_target(config_path, overwrite=True)
    weights_target = resolve_target(weights_path, overwrite=True)
    for target in (config_target, weights_target):
        if target.signature and not _is_model_config(config_target.location):
            raise HoldstillError(f"{target.path}: is not part of a holdstill model, so it is kept")
    # The configuration is created first: it identifies the weights if the process is killed.
    with Publication([weights_target, config_target], in_place=True) as publication:
        publication.write_text(config_target, as_json(config))
        publication.stage(weights_target).write_bytes(weights)


def _is_model_config(path: Path) -> bool:
    try:
        content = read_json(path)
    except HoldstillError, FileNotFoundError:
        return False
    return isinstance(content, dict) and content.keys() >= _REQUIRED_FIELDS
