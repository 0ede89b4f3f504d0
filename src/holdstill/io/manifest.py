"""The record of earlier runs, by which a rerun skips finished work and replaces only its own files.

The manifest is a directory with one JSON file for each scan or summary. An entry stores the
digests of its new outputs before they are published, so it is accurate after a kill at any time.
It contains no picture and no absolute path, because it is shared together with the outputs.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from holdstill.errors import HoldstillError
from holdstill.io.atomic import Staging, remove_temporary_files
from holdstill.io.fingerprints import (
    ABSENT_CONTENT,
    Fingerprint,
    compute_digest,
    compute_fingerprint,
)
from holdstill.io.paths import make_relative_path, make_shareable_path, normalise_path
from holdstill.io.provenance import is_holdstill_output
from holdstill.io.publishing import CommitHook, Publication
from holdstill.io.redaction import redact_records
from holdstill.io.sidecars import as_json, read_json_object, read_versioned
from holdstill.io.targets import OutputTarget, make_exists_error, resolve_target

FORMAT_VERSION = 2
DIRECTORY_NAME = ".holdstill"
_OPAQUE_PREFIX = "/"
"""Starts a key that is the digest of a path. No relative path starts with it."""


@dataclass
class ManifestEntry:
    name: str
    source: str | None = None
    """A digest of the input's path."""
    inputs: Fingerprint | None = None
    settings: str | None = None
    """A digest of the model and the options. None unless the work was finished."""
    outputs: dict[str, Fingerprint] = field(default_factory=dict)
    """By path from `Manifest.root`."""
    pending: dict[str, str | None] = field(default_factory=dict)
    """The content digest of each output that is being published; None until it is staged."""
    result: Mapping[str, Any] | None = None
    is_summary: bool = False
    """Whether the output is a table or a page about all scans."""


@dataclass(frozen=True)
class Manifest:
    """All paths that its methods take are absolute, without `..`."""

    directory: Path

    @property
    def root(self) -> Path:
        return self.directory.parent

    @contextmanager
    def lock_entry(self, name: str) -> Iterator[ManifestEntry]:
        """Yield the entry `name`, locked until the block exits or the process ends."""
        path = self._get_entry_path(name)
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            entry = self.read_entry(name)
            interrupted_paths = self._get_paths(entry.pending)
            for output in interrupted_paths:
                remove_temporary_files(output)
            self._confirm_pending(entry, interrupted_paths)
            yield entry

    def read_entry(self, name: str) -> ManifestEntry:
        path = self._get_entry_path(name)
        return self._read_file(path) if path.exists() else ManifestEntry(name)

    def read_entries(self) -> list[ManifestEntry]:
        return [self._read_file(path) for path in self._list_files()]

    def save_entry(self, entry: ManifestEntry) -> None:
        """Store an `entry` that is locked."""
        with Staging(token="locked") as staging:
            content = {"format_version": FORMAT_VERSION, **asdict(entry)}
            staging.write_text(self._get_entry_path(entry.name), as_json(content))

    def migrate_entries(self) -> None:
        """Rewrite all entries of version 1, which contain pictures and absolute paths."""
        for path in self._list_files():
            with suppress(HoldstillError):  # A damaged entry is reported by the scan that uses it.
                if read_json_object(path).get("format_version") == 1:
                    with self.lock_entry(self._read_file(path).name) as entry:
                        remove_temporary_files(path)
                        self.save_entry(entry)

    def get_key(self, output: Path) -> str:
        if key := make_shareable_path(output, self.root):
            return key
        return _OPAQUE_PREFIX + compute_digest(make_relative_path(output, self.root) or str(output))

    def is_intact(self, entry: ManifestEntry, output: Path) -> bool:
        """Return whether `output` is as `entry` recorded it, which may be absent."""
        recorded = entry.outputs.get(self.get_key(output))
        return bool(
            recorded and compute_fingerprint([output], recorded)["content"] == recorded["content"]
        )

    def list_outputs(self, entry: ManifestEntry) -> list[Path]:
        """Return the paths at which `entry` wrote files."""
        outputs = entry.outputs.items()
        return self._get_paths(key for key, one in outputs if one["content"] != ABSENT_CONTENT)

    def check_ownership(self, entry: ManifestEntry, targets: Iterable[OutputTarget]) -> None:
        """Raise for a target that exists, unless it is an unmodified output of `entry`."""
        for target in targets:
            if not target.signature:
                continue
            self._confirm_pending(entry, [target.path])
            recorded = entry.outputs.get(self.get_key(target.path))
            if recorded is None or recorded["content"] == ABSENT_CONTENT:
                raise make_exists_error(target.path)
            if not self.is_intact(entry, target.path):
                raise HoldstillError(f"{target.path}: was edited; use --overwrite to replace it")

    def adopt_outputs(self, entry: ManifestEntry, paths: Iterable[Path]) -> None:
        """Record those of `paths` whose content shows that holdstill wrote them."""
        for path in filter(is_holdstill_output, paths):
            entry.outputs[self.get_key(path)] = compute_fingerprint([path])

    @contextmanager
    def record_writes(
        self, entry: ManifestEntry, targets: Collection[OutputTarget]
    ) -> Iterator[CommitHook]:
        """Yield the `before_commit` hook for publishing `targets`. Save `entry` afterwards."""
        keys = {target: self.get_key(target.path) for target in targets}

        def record_digests(staged: Mapping[OutputTarget, Path]) -> None:
            for target, key in keys.items():
                files = [staged[target]] if target in staged else []
                entry.pending[key] = compute_fingerprint(files)["content"]
            self.save_entry(entry)

        entry.settings = None
        entry.pending = dict.fromkeys(keys.values())
        self.save_entry(entry)
        yield record_digests
        self._confirm_pending(entry, [target.path for target in targets])

    def resolve_owned_target(
        self, entry: ManifestEntry, path: Path, *, overwrite: bool
    ) -> OutputTarget:
        """Return the target of the file `path`, which must belong to `entry` unless `overwrite`."""
        target = resolve_target(path, overwrite=True)
        if not overwrite:
            self.check_ownership(entry, [target])
        return target

    def publish_files(
        self, entry: ManifestEntry, writers: Mapping[OutputTarget, Callable[[Path], object] | None]
    ) -> None:
        """Write each target with its function, or remove it for None, and save `entry`."""
        with (
            self.record_writes(entry, writers) as record_digests,
            Publication(writers, before_commit=record_digests) as publication,
        ):
            for target, write_file in writers.items():
                if write_file:
                    write_file(publication.stage(target))
        self.save_entry(entry)

    def _confirm_pending(self, entry: ManifestEntry, paths: Iterable[Path]) -> None:
        """Record each of `paths` that has its pending content."""
        for path in paths:
            key = self.get_key(path)
            if expected := entry.pending.pop(key, None):
                fingerprint = compute_fingerprint([path])
                if fingerprint["content"] == expected:
                    entry.outputs[key] = fingerprint

    def _get_paths(self, keys: Iterable[str]) -> list[Path]:
        return [self._join_root(key) for key in keys if not key.startswith(_OPAQUE_PREFIX)]

    def _join_root(self, relative_path: str) -> Path:
        return normalise_path(self.root / relative_path)

    def _get_entry_path(self, name: str) -> Path:
        is_opaque = name.startswith(_OPAQUE_PREFIX)
        digest = name.removeprefix(_OPAQUE_PREFIX) if is_opaque else compute_digest(name)
        return self.directory / f"{digest}.json"

    def _list_files(self) -> list[Path]:
        return sorted(self.directory.glob("[!.]*.json"))

    def _read_file(self, path: Path) -> ManifestEntry:
        content = read_versioned(path, FORMAT_VERSION)
        try:
            is_version_1 = "pending" not in content
            return self._convert_version_1(content) if is_version_1 else ManifestEntry(**content)
        except (AttributeError, LookupError, TypeError) as error:
            raise HoldstillError(f"{path}: is a damaged manifest entry; delete it") from error

    def _convert_version_1(self, content: Mapping[str, Any]) -> ManifestEntry:
        """Version 1 recorded an output that was being written as null, without a digest."""
        name, source = content["name"], content["source"]
        paths = {key: self._join_root(key) for key in content["outputs"]}
        is_summary = content["inputs"] is None and name in paths
        entry = ManifestEntry(
            self.get_key(paths[name]) if is_summary else name,
            source and compute_digest(source),
            content["inputs"],
            content["settings"],
            is_summary=is_summary,
        )
        for key, fingerprint in content["outputs"].items():
            if fingerprint:
                entry.outputs[self.get_key(paths[key])] = fingerprint
            else:
                entry.pending[self.get_key(paths[key])] = None
                self.adopt_outputs(entry, [paths[key]])
        if content["result"]:
            records = content["result"]["records"]
            quoted_paths = [Path(source or "."), Path(records[0]["input"]), self.root / name]
            entry.result = {"records": redact_records(records, [*quoted_paths, *paths.values()])}
        return entry
