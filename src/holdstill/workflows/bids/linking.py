"""Copying, linking and generating the files of a raw-layout output that were not corrected."""

import filecmp
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from holdstill.errors import HoldstillError
from holdstill.io.atomic import encode_text
from holdstill.io.manifest import Manifest
from holdstill.io.publishing import Publication
from holdstill.io.targets import InputFiles, resolve_target
from holdstill.workflows.bids.raw_layout import RawLayoutPlan

_EDITABLE_SUFFIXES = ("", ".json", ".tsv", ".md", ".rst", ".txt", ".cff", ".bval", ".bvec")


class RawLayoutWriter:
    """Writes a `RawLayoutPlan` of the data set `source` into `manifest.root`.

    `entry_names` maps the output paths of the anatomy to their manifest entries. Copies at those
    paths are recorded there, so that a later correction may replace them.
    """

    def __init__(
        self,
        plan: RawLayoutPlan,
        source: Path,
        manifest: Manifest,
        entry_names: Mapping[Path, str],
        *,
        overwrite: bool,
    ) -> None:
        self._plan, self._source, self._manifest = plan, source, manifest
        self._entry_names, self._overwrite = entry_names, overwrite
        self._inputs = InputFiles(plan.source_files)

    def write_files(self) -> None:
        for file in self._plan.copied:
            if not _is_copy(file, self._get_output_path(file)):
                self._copy_file(file)
        for file, text in self._plan.generated.items():
            path, content = self._get_output_path(file), encode_text(text)
            if not path.is_file() or path.read_bytes() != content:
                self._replace_file(file, partial(Path.write_bytes, data=content))
        for file in self._plan.omitted:
            # A top-level sidecar may be in use by the participants of another run.
            is_shared = file.parent == self._source and not self._plan.covers_all_participants
            if not is_shared and self._get_output_path(file).exists():
                self._replace_file(file, None)

    def _copy_file(self, file: Path) -> None:
        path = self._get_output_path(file)
        if path in self._entry_names or path.exists(follow_symlinks=False):
            self._replace_file(file, partial(_link_or_copy, file))
            return
        try:
            target = resolve_target(path)
            with Publication([target]) as publication:
                _link_or_copy(file, publication.stage(target))
        except HoldstillError:
            if not _is_copy(file, path):  # Another participant's run may have copied it.
                raise

    def _replace_file(self, file: Path, write_file: Callable[[Path], object] | None) -> None:
        """Write or remove the output of `file`, unless a user has created or edited it."""
        path = self._get_output_path(file)
        name = self._entry_names.get(path, self._manifest.get_key(path))
        with self._manifest.lock_entry(name) as entry:
            target = resolve_target(path, self._inputs, overwrite=True)
            is_own = _is_copy(file, path) or self._manifest.is_intact(entry, path)
            if target.signature and not (is_own or self._overwrite):
                raise HoldstillError(f"{path}: differs from {file}; use --overwrite to replace it")
            self._manifest.publish_files(entry, {target: write_file})

    def _get_output_path(self, file: Path) -> Path:
        return self._manifest.root / file.relative_to(self._source)


def _is_copy(file: Path, path: Path) -> bool:
    if not (file.exists() and path.exists()):
        return path.resolve() == file.resolve()
    return path.samefile(file) or filecmp.cmp(file, path, shallow=False)


def _link_or_copy(file: Path, destination: Path) -> None:
    # An edit made through a link would reach the input, and anatomy may be corrected later on.
    if not file.exists() or not (file.suffix in _EDITABLE_SUFFIXES or file.parent.name == "anat"):
        # A hard link works in a container, but not across drives. Windows restricts symbolic ones.
        for create_link in (destination.hardlink_to, destination.symlink_to):
            with suppress(OSError):
                create_link(file.resolve())
                return
    shutil.copyfile(file, destination)
