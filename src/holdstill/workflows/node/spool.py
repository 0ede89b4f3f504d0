"""The node's persistent state. The order of writes keeps it consistent after a crash.

    spool.json                        the format version
    series/<key>/received/*.dcm       the instances
    series/<key>/interrupted          marker of `TransferState.INTERRUPTED`
    series/<key>/suspended            marker of `TransferState.SUSPENDED`
    series/<key>/sources.json         the instances from which `derived` was computed
    series/<key>/derived/*.dcm        the result, complete or absent
    series/<key>/acknowledged.jsonl   the files of `derived` that each destination has stored
    delivered/<key>.json              the instances whose result has been delivered
    expected/<key>.jsonl              the instances that were refused or evicted
    images/<key>.jsonl                the images that count towards a declared image count

Keys and file names are digests of UIDs, so no header text becomes a path.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from holdstill.errors import HoldstillError
from holdstill.io.atomic import PARTIAL_NAMES, Staging, flush, remove, remove_whole
from holdstill.io.fingerprints import compute_digest
from holdstill.io.sidecars import as_json, read_json_object, read_versioned
from holdstill.workflows.node.journal import Journal

FORMAT_VERSION = 1
RETENTION_DAYS = 30


class TransferState(Enum):
    """How the last transfer of a series ended. The values are the names of the marker files."""

    INTERRUPTED = "interrupted"
    """The sender was transferring this series when the association failed, or still is."""
    SUSPENDED = "suspended"
    """The sender went on to another series or became idle, and the association was not released."""
    RELEASED = None


@dataclass(frozen=True)
class Series:
    """The paths and records of one series in the spool."""

    root: Path
    key: str

    def __str__(self) -> str:
        return f"series {self.key[:12]}"

    @property
    def directory(self) -> Path:
        return self.root / "series" / self.key

    @property
    def derived_directory(self) -> Path:
        return self.directory / "derived"

    def get_instance_path(self, instance: str) -> Path:
        return self.directory / "received" / f"{instance}.dcm"

    def list_received(self) -> frozenset[str]:
        return frozenset(file.stem for file in self.directory.glob("received/*.dcm"))

    def read_sources(self) -> frozenset[str]:
        return frozenset(_read_record(self._sources_path)["instances"])

    def read_delivered(self) -> frozenset[str]:
        return frozenset(_read_record(self._receipt_path)["instances"])

    def read_delivered_geometry(self) -> str | None:
        """Return the digest of the slice positions of the last delivery, if it was recorded."""
        return _read_record(self._receipt_path).get("geometry")

    def read_expected(self) -> frozenset[str]:
        return frozenset(self._expected.read_entries())

    def add_expected(self, instances: Iterable[str]) -> None:
        self._expected.append(sorted(instances))

    def get_transfer_state(self) -> TransferState:
        return next(
            state
            for state in TransferState
            if state.value is None or (self.directory / state.value).exists()
        )

    def set_transfer_state(self, state: TransferState) -> None:
        (self.directory / "received").mkdir(parents=True, exist_ok=True)
        if state.value:
            (self.directory / state.value).touch()
        for other in TransferState:
            if other.value and other is not state:
                (self.directory / other.value).unlink(missing_ok=True)
        for directory in (self.directory, self.directory.parent):
            flush(directory)

    def begin_derivation(self, instances: frozenset[str]) -> None:
        self._acknowledged.path.unlink(missing_ok=True)
        _write_record(self._sources_path, {"instances": sorted(instances)})

    def list_unacknowledged(self, destination: str) -> list[Path]:
        """Return the files of the result that `destination` has not stored yet."""
        stored = {name for peer, name in self._acknowledged.read_entries() if peer == destination}
        return sorted(file for file in self.derived_directory.iterdir() if file.name not in stored)

    def add_acknowledged(self, destination: str, file: Path) -> None:
        self._acknowledged.append([(destination, file.name)])

    def finish_delivery(self, geometry: str) -> None:
        instances = sorted(self.read_delivered() | self.read_sources())
        _write_record(self._receipt_path, {"instances": instances, "geometry": geometry})
        remove_whole(self.derived_directory)

    def is_past_retention(self) -> bool:
        return _is_past_retention(self.directory)

    @property
    def _sources_path(self) -> Path:
        return self.directory / "sources.json"

    @property
    def _receipt_path(self) -> Path:
        return self.root / "delivered" / f"{self.key}.json"

    @property
    def _acknowledged(self) -> Journal:
        return Journal(self.directory / "acknowledged.jsonl")

    @property
    def _expected(self) -> Journal:
        return Journal(self.root / "expected" / f"{self.key}.jsonl")


@dataclass(frozen=True)
class Spool:
    root: Path

    def get_series(self, series_uid: str) -> Series:
        return Series(self.root, compute_digest(series_uid))

    def get_image_journal(self, key: str) -> Journal:
        return Journal(self.root / "images" / f"{key}.jsonl")

    def list_series(self) -> list[Series]:
        """Return the series in the spool, least recently modified first."""
        directories = sorted(self.root.glob("series/[!.]*"), key=lambda path: path.stat().st_mtime)
        return [Series(self.root, directory.name) for directory in directories]

    def compute_size_bytes(self) -> int:
        """Return the size of the received and derived instances, without temporary files."""
        files = self.root.glob("series/[!.]*/[!.]*/*.dcm")
        return sum(file.stat().st_size for file in files)

    def remove_expired_records(self) -> None:
        for directory in ("delivered", "expected", "images"):
            for path in self.root.glob(f"{directory}/*.json*"):
                if _is_past_retention(path) and not Series(self.root, path.stem).directory.exists():
                    path.unlink()


@contextmanager
def open_spool(root: Path) -> Iterator[Spool]:
    """Lock the spool at `root` for this process, and delete the temporary files of a crash."""
    version_path = root / "spool.json"
    root.mkdir(parents=True, exist_ok=True)
    if not version_path.exists() and any(root.glob("[!.]*")):
        raise HoldstillError(f"{root}: is not a spool; --spool must be a new or empty directory")
    root.chmod(0o700)
    try:
        lock = FileLock(root / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise HoldstillError(f"{root}: another node is using this spool") from error
    with lock:
        if version_path.exists():
            read_versioned(version_path, FORMAT_VERSION)
        else:
            _write_record(version_path, {"format_version": FORMAT_VERSION})
        (root / "series").mkdir(exist_ok=True)
        flush(root)
        for temporary_path in list(root.rglob(PARTIAL_NAMES)):
            remove(temporary_path)
        yield Spool(root)


def write_file(path: Path, content: bytes) -> None:
    """Create or replace a file of the spool atomically, and flush it to disk."""
    with Staging() as staging:
        staging.place_for(path).write_bytes(content)


def _is_past_retention(path: Path) -> bool:
    return path.stat().st_mtime < time.time() - RETENTION_DAYS * 24 * 3600


def _read_record(path: Path) -> dict[str, Any]:
    return read_json_object(path) if path.exists() else {"instances": []}


def _write_record(path: Path, record: dict[str, Any]) -> None:
    write_file(path, as_json(record).encode())
