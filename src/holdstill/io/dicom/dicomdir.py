"""The series that a DICOMDIR lists."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from pydicom import dcmread

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import names
from holdstill.io.dicom import series
from holdstill.io.dicom.files import tolerant, whole_number
from holdstill.io.scan_files import ScanFiles


def find_scans(dicomdir: Path) -> list[ScanFiles]:
    """Return the listed series. One whose files are not all present is an error entry."""
    try:
        with tolerant():
            references = list(_read_references(dicomdir))
    # pydicom raises arbitrary exception types.
    except Exception:
        error = HoldstillError("is not a readable DICOMDIR; give its directory instead")
        return [ScanFiles.from_error(dicomdir, error)]
    if not references:
        return [ScanFiles.from_error(dicomdir, UnsuitableScanError("lists no files"))]

    @cache
    def list_directory(directory: Path) -> dict[str, Path]:
        paths = directory.iterdir() if directory.is_dir() else ()
        return {_normalise_name(path.name): path for path in paths}

    identities_by_directory: dict[Path, dict[Path, series.Identity]] = defaultdict(dict)
    missing_paths = set()
    for components, listed_identity in references:
        # Only names from directory listings are followed, so a file ID cannot leave the tree.
        path: Path | None = dicomdir.parent
        for component in components:
            path = path and list_directory(path).get(_normalise_name(component))
        if path is None or not path.is_file():
            path = dicomdir / "/".join(components).lstrip("/")
            missing_paths.add(path)
            identity = listed_identity
        else:
            identity = series.identify_file(path) or listed_identity
        identities_by_directory[path.parent][path] = identity

    scans = []
    parts = map(series.group_directory, identities_by_directory.values())
    for merged in series.merge_parts(part for group in parts for part in group):
        location, paths = dicomdir / merged.name, tuple(merged.instances)
        if missing := sorted(missing_paths.intersection(paths)):
            error = HoldstillError(
                f"{len(missing)} of the {len(paths)} files that the DICOMDIR lists for this series "
                f"are missing, such as {missing[0].name!r}"
            )
            scans.append(ScanFiles.from_error(location, error))
        else:
            scans.append(ScanFiles(location, names.DICOM, paths, dicomdir=dicomdir))
    return scans


def _read_references(dicomdir: Path) -> Iterator[tuple[Sequence[str], series.Identity]]:
    """Yield each file ID with the identity in the series record that links to it."""
    records = {record.seq_item_tell: record for record in dcmread(dicomdir).DirectoryRecordSequence}
    identities: dict[int, series.Identity] = {}
    for record in records.values():
        if uid := record.get("SeriesInstanceUID"):
            offset = record.get("OffsetOfReferencedLowerLevelDirectoryEntity")
            while offset in records and offset not in identities:
                identities[offset] = series.Identity(uid, whole_number(record, "SeriesNumber"))
                offset = records[offset].get("OffsetOfTheNextDirectoryRecord")
    for offset, record in records.items():
        if file_id := record.get("ReferencedFileID"):
            components = file_id.split("/") if isinstance(file_id, str) else list(file_id)
            yield components, identities.get(offset, series.Identity())


def _normalise_name(name: str) -> str:
    """Remove what ISO 9660 drivers vary: the case, the version number and a trailing dot."""
    return name.upper().removesuffix(";1").removesuffix(".")
