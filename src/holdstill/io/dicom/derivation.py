"""Writing a derived series, and recognising one that holdstill wrote."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, dcmwrite
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid

from holdstill.errors import HoldstillError
from holdstill.io import marks, names
from holdstill.io.atomic import contents
from holdstill.io.dicom import descriptions
from holdstill.io.dicom.derived_instances import DerivedSeries
from holdstill.io.dicom.files import tolerant
from holdstill.io.dicom.frames import (
    Frame,
)
from holdstill.io.dicom.stored_values import UnusedBits
from holdstill.scan import Scan

_FILE_NAME = re.compile(r"\d{5,}\.dcm")


@dataclass(frozen=True)
class DicomOrigin:
    datasets: list[Dataset]
    """The source files without their pixels."""
    stacks: list[list[Frame]]
    """The source frame of each slice of each volume."""
    unused_bits: list[UnusedBits | None]
    """For each volume, the bits above BitsStored if they are set and are not part of the values."""
    format: str = names.DICOM

    def write(self, scan: Scan, path: Path, name: str) -> None:
        pixels: dict[int, dict[int, NDArray[Any]]] = {id(one): {} for one in self.datasets}
        for stack, volume, bits in zip(self.stacks, scan.volumes, self.unused_bits, strict=True):
            stored = bits.restore(volume.stored) if bits else volume.stored
            for frame, image in zip(stack, stored.T, strict=True):
                pixels[id(frame.dataset)][frame.index] = image

        as_one_file = is_one_file(scan, name)
        if not as_one_file:
            path.mkdir()
        derivation_type = descriptions.get_derivation_type(scan)
        marked_scan = replace(scan, mark=scan.mark or "unchanged")
        description = marks.prepend_mark(marked_scan, derivation_type.meaning)
        series = DerivedSeries(derivation_type, description, generate_uid(None), datetime.now())
        with tolerant():
            for number, source in enumerate(self.datasets, 1):
                frames = np.stack([image for _, image in sorted(pixels[id(source)].items())])
                target = path if as_one_file else path / f"{number:05d}.dcm"
                target.write_bytes(_encode(series, source, frames, scan.name))


def _encode(series: DerivedSeries, source: Dataset, frames: NDArray[Any], scan_name: str) -> bytes:
    content = BytesIO()
    try:
        dcmwrite(content, series.derive_instance(source, frames), enforce_file_format=True)
    # pydicom parses a value only when it is needed, so damage can first show here.
    except Exception as error:
        raise HoldstillError(
            f"{scan_name}: a header is too damaged to write as DICOM; ask for a .nii.gz output"
        ) from error
    return content.getvalue()


def is_one_file(scan: Scan, name: str) -> bool:
    """Whether an output of this name is a file. Some exports call a series' folder `.dcm` too."""
    has_one_instance = isinstance(scan.origin, DicomOrigin) and len(scan.origin.datasets) == 1
    return names.format_of(name) == names.DICOM and has_one_instance


def is_own_series(folder: Path) -> bool:
    """Whether a folder holds nothing but files that `DicomOrigin.write` made."""
    try:
        with tolerant():
            return folder.is_dir() and all(
                _FILE_NAME.fullmatch(file.name)
                and descriptions.NOTICE
                in dcmread(file, specific_tags=["SeriesDescription"]).SeriesDescription
                for file in contents(folder)
            )
    except InvalidDicomError, AttributeError, OSError:
        return False
