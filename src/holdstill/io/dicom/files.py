"""Opening the DICOM instances of a scan."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from holdstill.io import dicom
from holdstill.io.scan_files import ScanFiles


@contextmanager
def tolerant() -> Iterator[None]:
    """Real headers are full of invalid values, and pydicom's warnings would quote them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def whole_number(dataset: Dataset, keyword: str) -> int:
    """0 where the attribute is absent or is no number."""
    number = dataset.get(keyword)
    return abs(int(number)) if isinstance(number, int) else 0


def iterate_instances(scan: ScanFiles) -> Iterator[tuple[str, Path | BytesIO]]:
    """Yield a name for messages, and the argument for `read_dataset`, of each instance."""
    if scan.archive_indices:
        yield from dicom.archives.read_entries(scan.images[0], scan.archive_indices)
    else:
        yield from ((path.name, path) for path in scan.images)


def read_first_header(scan: ScanFiles) -> Dataset:
    """Return the first instance of the DICOM series `scan`, without its pixel data."""
    _, source = next(iterate_instances(scan))
    return dcmread(source, force=True, stop_before_pixels=True)


def read_dataset(source: Path | BytesIO) -> Dataset:
    dataset = dcmread(source, force=True)
    dataset.buffer = None  # pydicom keeps a reference to a stream, and thereby its content.
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        syntax = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset
