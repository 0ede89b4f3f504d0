"""Choosing the files that complete a raw-layout output, so that it is as valid as its source."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from holdstill.io import names
from holdstill.io.sidecars import as_json, read_sidecars
from holdstill.workflows.bids import dataset
from holdstill.workflows.bids.references import remove_references
from holdstill.workflows.tasks import Result


@dataclass
class RawLayoutPlan:
    """All paths are those in the source data set."""

    source_files: list[Path]
    covers_all_participants: bool
    copied: list[Path] = field(default_factory=list)
    generated: dict[Path, str] = field(default_factory=dict)
    """The text of each file that differs from the source, or is absent there."""
    omitted: list[Path] = field(default_factory=list)
    """Sidecars that would describe no file, or compete with a corrected scan's own."""


def plan_raw_layout(
    source: Path, output: Path, participants: Sequence[Path], results: Sequence[Result]
) -> RawLayoutPlan:
    """Plan the files of `participants` and the shared files, given the `results` of the anatomy."""
    files = list(_iterate_files([*_list_shared_paths(source, output), *participants]))
    processed = {one.task.scan.location for one in results if one.status != "skipped"}
    # A scan that failed stays absent, so that it cannot be mistaken for a corrected one.
    absent = {image for image in processed if not (output / image.relative_to(source)).exists()}
    index = dataset.SidecarIndex(source)
    users = _map_sidecar_users(files, index)

    # A corrected scan's sidecar has all that it inherited, and BIDS allows one for each directory.
    superseded = {
        sidecar
        for sidecar, data_files in users.items()
        if any(file in processed and file.parent == sidecar.parent for file in data_files)
    }
    unused = {sidecar for sidecar, data_files in users.items() if absent.issuperset(data_files)}
    shared_json = {file for file in files if file.parent == source and file.suffix == ".json"}
    other_participants = set(dataset.find_participants(source, ())).difference(participants)
    unused |= _find_used_sidecars(shared_json - users.keys(), other_participants, index)

    plan = RawLayoutPlan(files, covers_all_participants=not other_participants)
    for file in {file for sidecar in superseded for file in users[sidecar]} - processed:
        local_sidecars = [one for one in index.find_sidecars(file) if one.parent == file.parent]
        own_sidecar = file.with_name(f"{file.name.partition('.')[0]}.json")
        plan.generated[own_sidecar] = as_json(read_sidecars(local_sidecars))
    written = processed | {names.beside(image, ".json") for image in processed - absent}
    plan.generated = {file: text for file, text in plan.generated.items() if file not in written}
    for file in files:
        if file in written or file in plan.generated:
            continue
        if file in superseded or file in unused:
            plan.omitted.append(file)
        elif text := remove_references(file, absent, source):
            plan.generated[file] = text
        else:
            plan.copied.append(file)
    return plan


def _list_shared_paths(source: Path, output: Path) -> list[Path]:
    return [
        path
        for path in source.iterdir()
        if not path.name.startswith((".", "sub-"))
        and path.name not in (*dataset.NON_RAW_DIRECTORIES, dataset.DESCRIPTION)
        and not output.is_relative_to(path.resolve())
    ]


def _iterate_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in sorted(paths):
        if path.is_dir():
            yield from _iterate_files(path.glob("[!.]*"))
        else:
            yield path


def _map_sidecar_users(
    files: Iterable[Path], index: dataset.SidecarIndex
) -> dict[Path, list[Path]]:
    """Return, for each sidecar that applies to any of `files`, the files to which it applies."""
    users = defaultdict(list)
    for file in files:
        for sidecar in index.find_sidecars(file) if file.suffix != ".json" else ():
            users[sidecar].append(file)
    return dict(users)


def _find_used_sidecars(
    candidates: set[Path], participants: Collection[Path], index: dataset.SidecarIndex
) -> set[Path]:
    """Return those of `candidates` that apply to a file of `participants`."""
    found: set[Path] = set()
    for file in _iterate_files(participants):
        if found == candidates:
            break
        found |= candidates.intersection(index.find_sidecars(file))
    return found
