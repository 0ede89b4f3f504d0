"""Checkpoints: all that a run needs to go on, in one safetensors file that proves itself whole."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.io.publishing import Publication
from holdstill.io.targets import resolve_target
from holdstill.training.output import CHECKPOINT_PATTERN
from holdstill.training.scans import Note

FORMAT_VERSION = 1


@dataclass
class Record:
    """How far a run has come."""

    identity: dict[str, Any]
    """What another run must share to continue this one."""
    step: int = 0
    seconds: float = 0.0
    best_score: float | None = None
    best_step: int = 0
    best_figures: dict[str, float] = field(default_factory=dict)


class Checkpoints:
    """A folder that always keeps the newest checkpoint and the good one before it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last_good: Path | None = None
        self._damaged_paths: set[Path] = set()

    def save(self, record: Record, tensors: Mapping[str, Tensor]) -> None:
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        text = json.dumps(asdict(record))
        header = {
            "format_version": str(FORMAT_VERSION),
            "record": text,
            "checksum": _checksum(text, stored),
        }
        path = self.folder / f"step-{record.step:09d}.safetensors"
        target = resolve_target(path, overwrite=True)
        if target.signature and path not in self._damaged_paths:
            raise HoldstillError(f"{path}: was created by another process, so it is kept")
        with Publication([target]) as publication:
            publication.stage(target).write_bytes(save(stored, header))
        for older in self._paths():
            if self._last_good and older < self._last_good:
                older.unlink()
        self._last_good = path

    def load(self, note: Note) -> tuple[Record, dict[str, Tensor]] | None:
        """The newest checkpoint that is whole, or None if none was ever written."""
        paths = self._paths()
        for path in reversed(paths):
            try:
                found = _read(path)
            except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
                note(f"{path}: the checkpoint is damaged ({error}); it is passed over.")
                self._damaged_paths.add(path)
            else:
                self._last_good = path
                return found
        if paths:
            raise HoldstillError(
                f"{self.folder}: every checkpoint is damaged; train into another folder, with "
                f"--fine-tune {self.folder.parent} to start from the best weights so far"
            )
        return None

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(CHECKPOINT_PATTERN))


def _read(path: Path) -> tuple[Record, dict[str, Tensor]]:
    with safe_open(path, "pt") as file:
        header = file.metadata()
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if int(header["format_version"]) > FORMAT_VERSION:
        raise HoldstillError(f"{path}: was written by a newer holdstill; upgrade to resume it")
    if header["checksum"] != _checksum(header["record"], tensors):
        raise ValueError("its checksum does not match")
    return Record(**json.loads(header["record"])), tensors


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(tensors):
        total = zlib.crc32(name.encode(), total)
        total = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
