"""Decoding a file's pixel data."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryFile
from typing import Any

from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import pixel_array

from holdstill.errors import HoldstillError

_JPEG_FRAME_HEADER = re.compile(rb"\xff[\xc0-\xc3]\x00\x0b(.)", re.DOTALL)
"""The start-of-frame segment of a greyscale image. The group is its sample precision."""
_MADE_UP_PIXELS = re.compile(rb"Corrupt JPEG data: (premature end|bad|found marker)")
_STANDARD_ERROR = 2
_REDIRECTING = threading.Lock()


def decode_pixels(dataset: Dataset) -> NDArray[Any]:
    """Return (frames, rows, columns), including the bits above BitsStored.

    Raises `HoldstillError` with a predicate for the name of the file.
    """
    syntax = dataset.file_meta.TransferSyntaxUID
    if not _has_decoder(syntax):
        name = syntax.name if syntax in uid.AllTransferSyntaxes else "a private one"
        raise HoldstillError(
            f"has an unsupported transfer syntax ({name}); export the series uncompressed"
        )
    options: dict[str, Any] = {"correct_unused_bits": False}
    if photometric_interpretation := dataset.get("PhotometricInterpretation"):
        options["photometric_interpretation"] = str(photometric_interpretation).upper()
    try:
        if syntax in uid.JPEGTransferSyntaxes:
            dataset = _adapt_for_gdcm(dataset)
        with _hearing_libjpeg() if syntax.is_compressed else nullcontext():
            pixels = pixel_array(dataset, raw=True, **options)
        return pixels.reshape(-1, dataset.Rows, dataset.Columns)
    # The decoders raise arbitrary exception types.
    except Exception as error:
        raise HoldstillError(
            f"is truncated, or its pixels cannot be decoded ({syntax.name})"
        ) from error


def _has_decoder(syntax: uid.UID) -> bool:
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _adapt_for_gdcm(dataset: Dataset) -> Dataset:
    """Return a shallow copy of the JPEG `dataset` that GDCM decodes at the stream's precision."""
    adapted = Dataset(dict(dataset.items()))
    adapted.file_meta = FileMetaDataset()
    # GDCM clears the bits above BitsStored.
    if frame_header := _JPEG_FRAME_HEADER.search(dataset.PixelData):
        bit_count = max(dataset.BitsStored, min(ord(frame_header[1]), dataset.BitsAllocated))
        adapted.add_new("BitsStored", "US", bit_count)
    # GDCM reads the process from the stream and decodes 12-bit JPEG Extended, but pydicom
    # refuses to pass it that transfer syntax.
    syntax = dataset.file_meta.TransferSyntaxUID
    is_12_bit = syntax == uid.JPEGExtended12Bit and dataset.BitsAllocated > 8
    adapted.file_meta.TransferSyntaxUID = uid.JPEGLossless if is_12_bit else syntax
    return adapted


@contextmanager
def _hearing_libjpeg() -> Iterator[None]:
    """libjpeg makes up what it cannot decode, and says so only on the process's standard error."""
    with _REDIRECTING, TemporaryFile() as said:
        original = os.dup(_STANDARD_ERROR)
        os.dup2(said.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(original, _STANDARD_ERROR)
            os.close(original)
        said.seek(0)
        if _MADE_UP_PIXELS.search(said.read()):
            raise ValueError("the JPEG data is corrupt")
