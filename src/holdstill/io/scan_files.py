"""The result of discovery for one scan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import names


@dataclass(frozen=True)
class ScanFiles:
    """The files of one scan, or an image-like path that cannot be read."""

    location: Path
    """The file, or the directory of a series. A series that shares its directory, or that is in
    a zip archive or a DICOMDIR, has a generated name below that path."""
    format: str
    images: tuple[Path, ...]
    """The DICOM instances, or the header file and then any data file, or the zip archive."""
    sidecars: tuple[Path, ...] = ()
    """JSON files, the most general first."""
    archive_indices: tuple[int, ...] = ()
    """The indices of the series' entries in the zip archive `images[0]`."""
    dicomdir: Path | None = None
    """The DICOMDIR that lists `images`."""
    error_message: str | None = None
    """Why the scan cannot be read, if discovery has already determined it."""
    is_unsupported: bool = False
    """Whether `error_message` describes a valid file, which a batch skips instead of failing."""

    @classmethod
    def from_error(cls, location: Path, error: HoldstillError) -> Self:
        """Return an entry whose reading raises `error`, so that a batch lists it and continues."""
        return cls(
            location,
            names.UNKNOWN,
            (location,) if location.is_file() else (),
            error_message=str(error).removeprefix(f"{location}: "),
            is_unsupported=isinstance(error, UnsuitableScanError),
        )

    @property
    def files(self) -> tuple[Path, ...]:
        """Every input file of the scan."""
        return (*self.images, *self.sidecars, *filter(None, [self.dicomdir]))

    def check_readable(self) -> None:
        if self.error_message:
            error_type = UnsuitableScanError if self.is_unsupported else HoldstillError
            raise error_type(self.error_message)
