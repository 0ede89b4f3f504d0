"""The interpretation of decoded pixels: padding, and the bits above BitsStored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdstill.io.dicom.frames import Frame


@dataclass(frozen=True)
class UnusedBits:
    """The bits above BitsStored of a volume in which they are not part of the values."""

    value_mask: int
    source_pixels: NDArray[Any]

    def restore(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return `values` with the unused bits of the source."""
        pixels = self.source_pixels ^ ((self.source_pixels ^ values) & self.value_mask)
        return np.asarray(pixels)


@dataclass(frozen=True)
class StoredValues:
    values: NDArray[Any]
    value_range: tuple[int, int]
    """The range of BitsStored, extended to the values that the source has outside it."""
    padding_range: tuple[int, int] | None
    unused_bits: UnusedBits | None


def interpret_pixels(pixels: NDArray[Any], stack: list[Frame]) -> StoredValues:
    """Return the values of the (column, row, slice) `pixels` that were decoded from `stack`.

    The standard leaves the bits above BitsStored undefined, and overlays have used them. Other
    writers store values that exceed BitsStored. The wrong interpretation adds large
    discontinuities, so the one with the smaller total variation is chosen.
    """
    bit_count = min(
        max(int(frame.dataset.BitsStored), int(frame.number("HighBit")) + 1) for frame in stack
    )
    bit_count = min(bit_count, 8 * pixels.itemsize)
    low = -(2 ** (bit_count - 1)) if pixels.dtype.kind == "i" else 0
    high = low + 2**bit_count - 1
    padding_range = _get_padding_range(stack[0], pixels.dtype)
    if low <= pixels.min() and pixels.max() <= high:
        return StoredValues(pixels, (low, high), padding_range, None)

    is_padding = np.zeros(pixels.shape, bool)
    if padding_range:
        is_padding = (padding_range[0] <= pixels) & (pixels <= padding_range[1])
    shift = 8 * pixels.itemsize - bit_count
    masked = np.where(is_padding, pixels, (pixels << shift) >> shift)
    if _compute_total_variation(masked, is_padding) < _compute_total_variation(pixels, is_padding):
        return StoredValues(masked, (low, high), padding_range, UnusedBits(high - low, pixels))
    value_range = (
        int(pixels.min(initial=low, where=~is_padding)),
        int(pixels.max(initial=high, where=~is_padding)),
    )
    return StoredValues(pixels, value_range, padding_range, None)


def _get_padding_range(frame: Frame, dtype: np.dtype[Any]) -> tuple[int, int] | None:
    value, limit = map(frame.get, ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    if not isinstance(value, int):
        return None
    # Writers confuse the VRs US and SS, so the bits are reinterpreted with the pixels' sign.
    bounds = np.array([value, limit if isinstance(limit, int) else value])
    bounds = bounds.astype(np.int16 if dtype.kind == "i" else np.uint16)
    return int(bounds.min()), int(bounds.max())


def _compute_total_variation(values: NDArray[Any], is_padding: NDArray[np.bool]) -> float:
    differences = np.diff(np.where(is_padding, 0, values).astype(np.float32), axis=0)
    return float(np.abs(differences).sum(dtype=float))
