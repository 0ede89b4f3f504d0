"""The table and the page about all scans of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from holdstill.api.outputs import check_page_name
from holdstill.io.atomic import encode_text
from holdstill.io.manifest import Manifest
from holdstill.io.targets import resolve_target
from holdstill.report.group import Member, group_page, group_table
from holdstill.workflows.tasks import Result


@dataclass(frozen=True)
class Summaries:
    """`table` and `page` are resolved. Runs that share `manifest` replace each other's."""

    manifest: Manifest
    table: Path | None
    page: Path | None
    overwrite: bool

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.table, self.page) if path]

    def check_paths(self) -> None:
        """Raise before the scans are processed what `write_files` would raise afterwards."""
        if self.page:
            check_page_name(self.page)
        for path in self.paths:
            entry = self.manifest.read_entry(self.manifest.get_key(path))
            self.manifest.resolve_owned_target(entry, path, overwrite=self.overwrite)

    def write_files(self, title: str, members: Sequence[Member]) -> None:
        if self.table:
            self._write_text(self.table, group_table(members))
        if self.page:
            self._write_text(self.page, group_page(title, members, self.page.parent))

    def _write_text(self, path: Path, text: str) -> None:
        with self.manifest.lock_entry(self.manifest.get_key(path)) as entry:
            target = self.manifest.resolve_owned_target(entry, path, overwrite=self.overwrite)
            entry.is_summary = True
            write_file = partial(Path.write_bytes, data=encode_text(text))
            self.manifest.publish_files(entry, {target: write_file})


def remove_stale_summaries(manifest: Manifest, results: Sequence[Result]) -> None:
    """Remove the unmodified summaries of earlier runs if `results` supersede what they show."""
    if not any(result.supersedes_result for result in results):
        return
    for name in [entry.name for entry in manifest.read_entries() if entry.is_summary]:
        with manifest.lock_entry(name) as entry:
            for path in filter(Path.is_file, manifest.list_outputs(entry)):
                target = resolve_target(path, overwrite=True)
                if manifest.is_intact(entry, path):
                    manifest.publish_files(entry, {target: None})
