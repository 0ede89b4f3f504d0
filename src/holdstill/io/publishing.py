"""Publishing outputs as one transaction, with operations that cannot replace a file."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType

from holdstill.errors import HoldstillError
from holdstill.io.atomic import encode_text, flush, make_temporary_path, remove, wrap_write_errors
from holdstill.io.targets import OutputTarget, Signature, read_signature

type CommitHook = Callable[[Mapping[OutputTarget, Path]], None]
"""Receives the temporary path of each staged target, before any target changes."""


class Publication:
    """Changes all of `targets` when the block exits normally, or none of them.

    with Publication([image, sidecar]) as publication:
        publication.stage(image).write_bytes(...)

    A target that is not staged is obsolete, and its content is removed. The first target is the
    primary one: it is removed first and created last, so it never coexists with the companion
    files of another result, even if the process is killed.

    With `in_place`, an existing file is replaced by one rename and is never absent. This is for
    files that are updated repeatedly under a lock.
    """

    def __init__(
        self,
        targets: Iterable[OutputTarget],
        *,
        before_commit: CommitHook | None = None,
        in_place: bool = False,
    ) -> None:
        self._targets = list(targets)
        self._before_commit, self._in_place = before_commit, in_place
        self._staged: dict[OutputTarget, Path] = {}

    def stage(self, target: OutputTarget) -> Path:
        """Return the temporary path at which to write the file or directory for `target`."""
        with wrap_write_errors(target.path):
            target.location.parent.mkdir(parents=True, exist_ok=True)
        self._staged[target] = make_temporary_path(target.location)
        return self._staged[target]

    def write_text(self, target: OutputTarget, text: str) -> None:
        self.stage(target).write_bytes(encode_text(text))

    def __enter__(self) -> Publication:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if isinstance(error, OSError) and self._staged:
                with wrap_write_errors(next(reversed(self._staged)).path):
                    raise error
            if error is None:
                self._commit()
        finally:
            for temporary_path in self._staged.values():
                remove(temporary_path)

    def _commit(self) -> None:
        for target, temporary_path in self._staged.items():
            with wrap_write_errors(target.path):
                for path in (*temporary_path.glob("*"), temporary_path):
                    flush(path)
        if self._before_commit:
            self._before_commit(self._staged)
        for target in self._targets:
            _check_unchanged(target, target.location)

        backups: dict[OutputTarget, Path] = {}
        with ExitStack() as rollback:
            for target in self._targets:
                if os.path.lexists(target.location) and not self._replaces_in_place(target):
                    backups[target] = _move_to_backup(target, rollback)
            for target in reversed(self._targets):
                if target in self._staged:
                    self._publish(target, rollback)
            rollback.pop_all()

        for target, backup in backups.items():
            with wrap_write_errors(target.path):
                _discard_backup(target, backup)
        for directory in {target.location.parent for target in (*self._staged, *backups)}:
            with wrap_write_errors(directory):
                flush(directory)

    def _replaces_in_place(self, target: OutputTarget) -> bool:
        return self._in_place and bool(target.signature) and target in self._staged

    def _publish(self, target: OutputTarget, rollback: ExitStack) -> None:
        temporary_path = self._staged[target]
        with wrap_write_errors(target.path):
            if self._replaces_in_place(target):
                temporary_path.replace(target.location)
                return
            signature = read_signature(temporary_path)
            if not _rename_exclusively(temporary_path, target.location):
                raise _make_conflict_error(target)
        rollback.callback(_unpublish, target.location, signature)


def publish_text(target: OutputTarget, text: str) -> None:
    with Publication([target]) as publication:
        publication.write_text(target, text)


def _check_unchanged(target: OutputTarget, path: Path) -> None:
    """Raise unless `path` is absent or has the content that `target` may replace."""
    with wrap_write_errors(target.path):
        is_unexpected_directory = path.is_dir(follow_symlinks=False) and not target.is_directory
        if is_unexpected_directory or not read_signature(path) <= target.signature:
            raise _make_conflict_error(target)


def _make_conflict_error(target: OutputTarget) -> HoldstillError:
    return HoldstillError(
        f"{target.path}: was created or modified by another process during this run, so it is "
        "kept and the result was not written"
    )


def _move_to_backup(target: OutputTarget, rollback: ExitStack) -> Path:
    """Rename the content of `target` to a private path, and verify it there without a race."""
    backup = make_temporary_path(target.location)
    with wrap_write_errors(target.path):
        target.location.rename(backup)
    rollback.callback(_restore, backup, target.location)
    _check_unchanged(target, backup)
    return backup


def _discard_backup(target: OutputTarget, backup: Path) -> None:
    """Delete the files in `target.signature`. Move other entries into the new directory."""
    if not backup.is_dir(follow_symlinks=False):
        backup.unlink()
        return
    replaceable_names = {name for name, _, _ in target.signature}
    for entry in list(backup.iterdir()):
        if entry.name in replaceable_names:
            entry.unlink()
        else:
            target.location.mkdir(exist_ok=True)
            _restore(entry, target.location / entry.name)
    backup.rmdir()


def _restore(backup: Path, location: Path) -> None:
    """Move `backup` to `location`, or to a visible sibling if another process has taken it."""
    if not _rename_exclusively(backup, location):
        backup.rename(location.with_name(f"conflict-{secrets.token_hex(4)}-{location.name[-200:]}"))


def _unpublish(location: Path, signature: Signature) -> None:
    with suppress(FileNotFoundError):
        if read_signature(location) == signature:
            remove(location)


def _rename_exclusively(source: Path, destination: Path) -> bool:
    """Rename `source` unless that would destroy data at `destination`. Return whether it did."""
    if source.is_dir(follow_symlinks=False):
        try:
            source.rename(destination)  # This can replace only an empty directory.
        except OSError:
            if os.path.lexists(destination):
                return False
            raise
        return True
    try:
        try:
            os.link(source, destination, follow_symlinks=False)
        except FileExistsError:
            raise
        except OSError:
            # FAT, exFAT and some network shares have no hard links: reserve the name instead.
            destination.touch(exist_ok=False)
            source.replace(destination)
    except FileExistsError:
        return False
    source.unlink(missing_ok=True)
    return True
