"""Finding the scans in a file or a directory tree, without reading their voxels."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import dicom, limits, names, pairs
from holdstill.io.scan_files import ScanFiles

__all__ = ["ScanFiles", "find_scans"]

_SUPPORTED_INPUTS = "NIfTI, Analyze, MGZ, NRRD, MetaImage or DICOM"


def find_scans(path: Path, *, excluding: Collection[Path] = ()) -> list[ScanFiles]:
    """Return the scans at or below `path`, sorted by location. Hidden entries are ignored.

    An image-like file that cannot be read is included, and reading it raises the cause.
    """
    if not path.exists():
        raise HoldstillError(f"{path}: no such file or directory")
    scans = _find_in_tree(path, excluding) if path.is_dir() else _find_in_file(path)
    return sorted(scans, key=lambda scan: scan.location)


def _find_in_file(path: Path) -> list[ScanFiles]:
    if names.is_dicomdir(path.name):
        return dicom.dicomdir.find_scans(path)
    if names.is_archive(path.name):
        error = UnsuitableScanError("is a zip archive without DICOM images")
        return dicom.archives.find_scans(path) or [ScanFiles.from_error(path, error)]
    path = pairs.find_header_path(path) or path
    if names.is_volume_file(path.name):
        return [_describe_volume_file(path)]
    if dicom.series.identify_file(path):
        return [ScanFiles(path, names.DICOM, (path,))]
    if scan := _describe_unsupported_file(path):
        return [scan]
    raise HoldstillError(f"{path}: is not a {_SUPPORTED_INPUTS} file")


def _find_in_tree(root: Path, excluded_directories: Collection[Path]) -> list[ScanFiles]:
    scans: list[ScanFiles] = []
    series_parts: list[dicom.series.Series[Path]] = []
    for listing in _walk_tree(root, excluded_directories):
        if isinstance(listing, ScanFiles):
            scans.append(listing)
            continue
        volume_scans = [
            _describe_volume_file(file) for file in listing if names.is_volume_file(file.name)
        ]
        scans += volume_scans
        claimed_files = {file for scan in volume_scans for file in scan.files}
        identities = {}
        for file in listing:
            if file in claimed_files:
                continue
            if names.is_archive(file.name):
                scans += dicom.archives.find_scans(file)
            elif identity := dicom.series.identify_file(file):
                identities[file] = identity
            elif scan := _describe_unsupported_file(file):
                scans.append(scan)
        if identities:
            series_parts += dicom.series.group_directory(identities)
    if series_parts:
        scans += _locate_series(dicom.series.join_consecutive_parts(series_parts), scans)
    return scans


def _walk_tree(
    root: Path, excluded_directories: Collection[Path]
) -> Iterator[list[Path] | ScanFiles]:
    """Yield the files of each directory, or an error entry if it cannot be listed.

    Links to directories are followed, and each directory is visited once.
    """
    visited = {directory.resolve() for directory in excluded_directories} - {root.resolve()}
    pending = [(root, 0)]
    while pending:
        directory, depth = pending.pop()
        if (resolved := directory.resolve()) in visited:
            continue
        visited.add(resolved)
        try:
            limits.check_directory_depth(depth)
            paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
        except HoldstillError as error:
            yield ScanFiles.from_error(directory, error)
            continue
        except OSError as error:
            cause = HoldstillError(f"cannot be read: {error.strerror}")
            yield ScanFiles.from_error(directory, cause)
            continue
        # A dangling link counts as a file, so that a scan that was not downloaded is reported.
        yield [path for path in paths if path.is_file() or not path.exists()]
        subdirectories = sorted(filter(Path.is_dir, paths), key=Path.is_symlink)
        pending += [(subdirectory, depth + 1) for subdirectory in reversed(subdirectories)]


def _describe_volume_file(path: Path) -> ScanFiles:
    file_format = names.format_of(path.name)
    assert file_format is not None
    try:
        data_paths = pairs.find_data_paths(path)
    # Parsers raise arbitrary exception types. Reading the scan reports the same error.
    except Exception:
        data_paths = ()
    sidecar = names.beside(path, ".json")
    has_sidecar = file_format in names.NIFTI_FORMATS and sidecar.is_file()
    return ScanFiles(path, file_format, (path, *data_paths), (sidecar,) if has_sidecar else ())


def _describe_unsupported_file(path: Path) -> ScanFiles | None:
    reason = names.get_unsupported_reason(path.name)
    return ScanFiles.from_error(path, UnsuitableScanError(reason)) if reason else None


def _locate_series(
    all_series: list[dicom.series.Series[Path]], other_scans: list[ScanFiles]
) -> Iterator[ScanFiles]:
    """Give each series the location of its directory, unless other scans are in or below it."""
    directories = [
        Path(os.path.commonpath([file.parent for file in series.instances]))
        for series in all_series
    ]
    other_directories = [scan.location.parent for scan in other_scans if not scan.error_message]
    scan_counts = Counter(
        ancestor
        for directory in (*directories, *other_directories)
        for ancestor in (directory, *directory.parents)
    )
    for series, directory in zip(all_series, directories, strict=True):
        if not series.uid:
            location = next(iter(series.instances))
        else:
            location = directory / series.name if scan_counts[directory] > 1 else directory
        yield ScanFiles(location, names.DICOM, tuple(series.instances))
