"""The scans of a batch, and their names."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path, PurePath

from holdstill.errors import HoldstillError
from holdstill.io import ScanFiles, find_scans
from holdstill.io.paths import normalise_path
from holdstill.workflows.bids.dataset import DESCRIPTION, NON_RAW_DIRECTORIES


def select_scans(
    inputs: Sequence[Path], output_directory: Path | None, notify: Callable[[str], None]
) -> dict[str, ScanFiles]:
    """Return each scan in `inputs` once, by its path from their common ancestor.

    `output_directory` is resolved, and is not searched. Nor are the directories of a BIDS data set
    that repeat its participants; `notify` receives a message about each of those.
    """
    paths = [normalise_path(path) for path in inputs]
    if any(path.resolve() == output_directory for path in paths):
        raise HoldstillError(f"{output_directory}: the output directory is the input directory")
    scans: dict[Path, ScanFiles] = {}
    omitted_directories: set[Path] = set()
    for path in paths:
        try:
            found, omitted = _find_raw_scans(path, [output_directory] if output_directory else [])
        except HoldstillError as error:
            if len(paths) == 1:
                raise
            found, omitted = [ScanFiles.from_error(path, error)], set()
        scans.update({scan.location: scan for scan in found})
        omitted_directories |= omitted
    for directory in sorted(omitted_directories - set(paths)):
        notify(f"{directory}: not read, as it is not raw BIDS data; give it as an input to read it")
    if not scans:
        raise HoldstillError(f"{inputs[0]}: contains no image file")
    directories = {path.parent if path in scans else path for path in paths}
    names = name_locations(scans, directories)
    return dict(zip(names, scans.values(), strict=True))


def name_locations(locations: Collection[PurePath], directories: Collection[PurePath]) -> list[str]:
    """Return the POSIX path of each of `locations` from the common ancestor of `directories`.

    Directories on different Windows drives have none, so each name then starts with its drive.
    """
    first, *others = directories
    for ancestor in (first, *first.parents):
        if all(other.is_relative_to(ancestor) for other in others):
            return [location.relative_to(ancestor).as_posix() for location in locations]
    return [location.as_posix().replace(":", "", 1).lstrip("/") for location in locations]


def _find_raw_scans(root: Path, excluded: Sequence[Path]) -> tuple[list[ScanFiles], set[Path]]:
    """Return the scans below `root`, and the non-raw BIDS directories that were omitted."""

    @cache
    def is_non_raw(path: Path) -> bool:
        is_reserved = path.name in NON_RAW_DIRECTORIES and path.parent.is_relative_to(root)
        return is_reserved and path.is_dir() and (path.parent / DESCRIPTION).is_file()

    # Those of `root` itself are not even listed, as they can be much larger than the raw data.
    omitted = {root / name for name in NON_RAW_DIRECTORIES if is_non_raw(root / name)}
    scans = []
    for scan in find_scans(root, excluding=[*excluded, *omitted]):
        non_raw = [path for path in (scan.location, *scan.location.parents) if is_non_raw(path)]
        omitted.update(non_raw[-1:])
        if not non_raw:
            scans.append(scan)
    return scans, omitted
