"""DICOM series in zip archives. Entries are addressed by index and are never extracted to disk."""

import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO, FileIO
from pathlib import Path

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import limits, names
from holdstill.io.dicom import series
from holdstill.io.scan_files import ScanFiles

# zipfile bounds the size of the decompressed data for these methods only.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_FLAG = 1
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


class _ArchiveFile(BufferedReader):
    """Limits the size of the central directory, which `ZipFile` reads with one call."""

    is_index_read = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.is_index_read:
            limits.check_archive_index_size(size or 0)
        return super().read(size)


def find_scans(path: Path) -> list[ScanFiles]:
    """Return the series in the archive at `path`, and error entries for its other images."""
    try:
        with _open_archive(path) as archive:
            return list(_find_in_archive(archive, path))
    except HoldstillError as error:
        return [ScanFiles.from_error(path, error)]


def read_entries(path: Path, indices: Iterable[int]) -> Iterator[tuple[str, BytesIO]]:
    """Yield a name for messages, and the content, of each entry in `indices`."""
    with _open_archive(path) as archive:
        entries = archive.infolist()
        for index in indices:
            with archive.open(entries[index]) as stream:
                content = stream.read(entries[index].file_size)
            yield f"entry {_split_name(entries[index])[1]!r}", BytesIO(content)


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with _ArchiveFile(FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            file.is_index_read = True
            limits.check_archive_sizes([entry.file_size for entry in archive.infolist()])
            yield archive
    except OSError as error:
        raise HoldstillError(f"cannot be read: {error.strerror}") from error
    except _ZIP_ERRORS as error:
        raise HoldstillError(f"the zip archive is truncated or damaged ({error})") from error


def _find_in_archive(archive: zipfile.ZipFile, path: Path) -> Iterator[ScanFiles]:
    identities_by_directory: dict[str, dict[int, series.Identity]] = defaultdict(dict)
    other_image_names = []
    for index, entry in enumerate(archive.infolist()):
        directory, name = _split_name(entry)
        if not name or name.startswith("."):
            continue
        _check_entry_is_supported(entry)
        with archive.open(entry) as stream:
            identity = series.identify_stream(stream, name)
        if identity:
            identities_by_directory[directory][index] = identity
        elif names.is_image_like(name):
            other_image_names.append(name)

    parts = map(series.group_directory, identities_by_directory.values())
    for merged in series.merge_parts(part for group in parts for part in group):
        location = path / (merged.name if merged.uid else "damaged-entries")
        yield ScanFiles(location, names.DICOM, (path,), archive_indices=tuple(merged.instances))
    if other_image_names:
        error = UnsuitableScanError(
            f"only DICOM is read from a zip archive; extract its {len(other_image_names)} other "
            f"image or archive file(s), such as {other_image_names[0]!r}"
        )
        location = path / "other-entries" if identities_by_directory else path
        yield ScanFiles.from_error(location, error)


def _check_entry_is_supported(entry: zipfile.ZipInfo) -> None:
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise UnsuitableScanError("is an encrypted zip archive; extract it first")
    if entry.compress_type not in _COMPRESSION_METHODS:
        raise UnsuitableScanError(
            f"uses zip compression method {entry.compress_type}, and only stored (0) and "
            "deflate (8) are read; extract it first"
        )


def _split_name(entry: zipfile.ZipInfo) -> tuple[str, str]:
    # Some Windows programs write backslashes as separators.
    return os.path.split(entry.filename.replace("\\", "/"))
