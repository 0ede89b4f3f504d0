"""A request about one scan: telling it from a batch, and getting it under way."""

from collections.abc import Callable, Sequence
from pathlib import Path

from holdstill.io import ScanFiles, dicom, find_scans, names, pairs, read_scan
from holdstill.io.paths import resolve_output_path
from holdstill.scan import Scan
from holdstill.startup import load_torch


def select_single_scan(
    inputs: Sequence[Path], output: Path | None, notify: Callable[[str], None]
) -> Path | ScanFiles | None:
    """Return the one scan that `inputs` name, or None if they are a batch.

    That is a file, a directory that is one DICOM series, or a directory that is to become the file
    `output`. `notify` receives a message about each unsupported file beside a series.
    """
    path, *others = inputs
    if others:
        return None
    if output and names.format_of(output.name):
        return path
    if not path.is_dir():
        return None if names.is_container(path.name) and len(find_scans(path)) > 1 else path
    if not any(dicom.series.identify_file(file) for file in path.iterdir() if file.is_file()):
        return None
    found = find_scans(path, excluding=[output] if output else [])
    supported = [scan for scan in found if not scan.is_unsupported]
    if [scan.location for scan in supported] != [path]:
        return None
    for scan in found:
        if scan.is_unsupported:
            notify(f"skipped {scan.location}: {scan.error_message}")
    return supported[0]


def output_for(scan: Path, output: Path) -> Path:
    """A file keeps its name where the output is a folder. A DICOM series becomes that folder."""
    location = resolve_output_path(output)
    scan = pairs.find_header_path(scan) or scan
    if scan.is_file() and names.is_volume_file(scan.name):
        is_directory = location.is_dir() or not (output.suffix or location.exists())
        return output / scan.name if is_directory else output
    # A series appears by a rename, which neither a mount point nor the current folder can take.
    is_fixed = location.is_dir() and (location.is_mount() or location.samefile(Path.cwd()))
    return output / scan.resolve().name if is_fixed else output


def read_then_load(source: Path | ScanFiles, *, force: bool) -> Scan:
    """In this order, so that a bad file is reported without the wait for torch."""
    scan = read_scan(source, force=force)
    load_torch()
    return scan
