"""Reading a scan of any format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import analyze, dicom, metaimage, mgh, names, nifti, nrrd
from holdstill.io.discovery import ScanFiles, find_scans
from holdstill.io.sidecars import read_sidecars
from holdstill.io.suitability import check_suitability
from holdstill.scan import Scan

_READERS_WITH_SIDECAR = {names.NIFTI: nifti.read, names.PAIR: analyze.read}
_PLAIN_READERS = {names.MGH: mgh.read, names.NRRD: nrrd.read, names.METAIMAGE: metaimage.read}


def read_scan(source: str | PathLike[str] | ScanFiles, *, force: bool = False) -> Scan:
    """Read a file, or the one anatomical scan in a directory, a zip archive or a DICOMDIR.

    `force` reads what the header calls a localiser, a map, EPI, non-Cartesian or derived as well.
    Raises `HoldstillError`, whose text names the file and the cause.
    """
    if isinstance(source, ScanFiles):
        return _read(source, force)
    found = find_scans(Path(source))
    if len(found) == 1:
        return _read(found[0], force)

    suitable: list[Scan] = []
    refusals: list[UnsuitableScanError] = []
    for files in found:
        try:
            suitable.append(_read(files, force))
        except UnsuitableScanError as refusal:
            refusals.append(refusal)
        if len(suitable) > 1:
            raise HoldstillError(f"{source}: holds several scans, where one is needed")
    if not suitable:
        example = f" (first of {len(refusals)} skipped: {refusals[0]})" if refusals else ""
        raise HoldstillError(f"{source}: holds no anatomical MR scan{example}")
    return suitable[0]


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Turn whatever goes wrong in parsing into one line that starts with `name`."""
    try:
        yield
    except HoldstillError as error:
        raise type(error)(f"{name}: {error}") from error
    except EOFError as error:
        raise HoldstillError(f"{name}: truncated: the compressed data ends early") from error
    except MemoryError as error:
        raise HoldstillError(f"{name}: does not fit in memory") from error
    # Parsers meet damage with every kind of exception.
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"damaged ({' '.join(str(error).split())})"
        raise HoldstillError(f"{name}: cannot be read: {cause}") from error


def _read(files: ScanFiles, force: bool) -> Scan:
    with blaming(files.location):
        files.check_readable()
        path = files.images[0]
        if files.format == names.DICOM:
            scan = dicom.assembly.read(files, force=force)
        elif files.format in _READERS_WITH_SIDECAR:
            sidecar = read_sidecars(files.sidecars)
            scan = _READERS_WITH_SIDECAR[files.format](path, sidecar, force=force)
        else:
            check_suitability({}, file_name=path.name, force=force)
            scan = _PLAIN_READERS[files.format](path)
    return replace(scan, name=str(files.location), files=files.files)
