"""Append-only files with one JSON value on each line."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from holdstill.io.atomic import flush


@dataclass(frozen=True)
class Journal:
    path: Path

    def append(self, entries: Iterable[object]) -> None:
        """Write `entries` and flush them to disk."""
        is_new = not self.path.exists()
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a", encoding="ascii") as file:
            # The leading newline terminates an entry that a crash has truncated.
            file.writelines(f"\n{json.dumps(entry)}" for entry in entries)
        flush(self.path)
        if is_new:
            flush(self.path.parent)

    def read_entries(self) -> list[Any]:
        """Return the entries in order, without truncated ones."""
        entries = []
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError):
                entries.append(json.loads(line))
        return entries
