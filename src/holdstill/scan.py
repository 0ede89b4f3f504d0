"""One scan in memory, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol, cast, runtime_checkable

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from holdstill.results import AXES, Axis, Spacing

Mark = Literal["corrected", "unchanged", "simulated"]
"""What holdstill did to a scan. Every output carries one in its header."""


@dataclass(frozen=True, eq=False)
class Volume:
    """One 3D image, held as its file stores it, so that an untouched one is written back exactly.

    Real intensities are `stored * slope + intercept`.
    """

    stored: NDArray[Any]
    """(i, j, k), in the file's own axis order and data type."""
    affine: NDArray[np.float64]
    """(4, 4), from voxel indices to RAS millimetres."""
    slope: float | NDArray[np.float64] = 1.0
    """One number, or (k,) where each slice has its own."""
    intercept: float | NDArray[np.float64] = 0.0
    stored_range: tuple[int, int] | None = None
    """The least and greatest storable value, where that is narrower than the data type's."""
    phase_axes: tuple[Axis, ...] = AXES
    """The axes that the header leaves as the slow phase axis. The in-plane one comes first."""
    unsuitable: str | None = None
    """Why this volume is only carried along and never corrected, such as being a phase image."""
    padding_range: tuple[int, int] | None = None
    """The lowest and highest stored value that marks a voxel as outside the image."""

    @property
    def spacing(self) -> Spacing:
        """The voxel size along LR, AP and SI: that of `voxels()`."""
        sizes = np.linalg.norm(self.affine[:3, :3], axis=0)
        return cast(Spacing, tuple(sizes[np.argsort(self._orientation()[:, 0])].tolist()))

    @property
    def ras_affine(self) -> NDArray[np.float64]:
        """The affine of `voxels()`."""
        turn = orientations.inv_ornt_aff(self._orientation(), self.stored.shape)
        return np.asarray(self.affine @ turn)

    def voxels(self) -> NDArray[np.float32]:
        """Real intensities, flipped and transposed to nearest RAS, as a new C-ordered array.

        Padding is zero.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            real = self.stored
            if self._is_scaled():
                real = real * np.asarray(self.slope, np.float32)
                real += np.asarray(self.intercept, np.float32)
            if self.padding_range:
                real = np.where(self._is_padding(self.stored), 0, real)
            turned = orientations.apply_orientation(real, self._orientation())
            return _copy_across(np.empty(turned.shape, np.float32), turned)

    def finite_voxels(self) -> NDArray[np.float32]:
        """`voxels()` with zero in place of NaN and infinity, which `with_voxels` puts back."""
        voxels = self.voxels()
        if self.stored.dtype.kind == "f":
            voxels[~np.isfinite(voxels)] = 0
        return voxels

    def with_voxels(self, voxels: NDArray[np.float32]) -> Volume:
        """The inverse of `voxels()`: this volume with other intensities, on the same scale."""
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self._orientation())
        turned = orientations.apply_orientation(voxels, back)
        values = _copy_across(np.empty_like(self.stored, voxels.dtype), turned)
        if self._is_scaled():
            values = (values - np.asarray(self.intercept)) / np.asarray(self.slope)
        dtype = self.stored.dtype
        if dtype.kind == "f":
            stored = values.astype(dtype, copy=False)
            np.copyto(stored, self.stored, where=~np.isfinite(self.stored))
        else:
            limits = np.iinfo(dtype)
            # Beyond 2**53 a limit would round outwards as a float, and wrap around when cast.
            low, high = self.stored_range or (max(limits.min, -(2**53)), min(limits.max, 2**53))
            precision: type[np.floating] = np.float32 if dtype.itemsize <= 2 else np.float64
            exact = values.astype(precision, copy=False)
            stored = np.rint(exact, out=exact).clip(low, high, out=exact).astype(dtype)
        if self.padding_range:
            self._restore_padding(stored, *self.padding_range)
        return replace(self, stored=stored)

    def without_padding(self) -> Volume:
        """Return this volume with zero intensity in place of padding."""
        if not self.padding_range:
            return self
        return replace(self, padding_range=None).with_voxels(self.voxels())

    def has_same_voxels(self, other: Volume) -> bool:
        return np.array_equal(self.stored, other.stored, equal_nan=True)

    def shares_grid_with(self, other: Volume) -> bool:
        return self.stored.shape == other.stored.shape and np.allclose(
            self.affine, other.affine, atol=1e-2
        )

    def _orientation(self) -> NDArray[np.float64]:
        return cast(NDArray[np.float64], orientations.io_orientation(self.affine))

    def _is_padding(self, stored: NDArray[Any]) -> NDArray[np.bool]:
        assert self.padding_range is not None
        return (self.padding_range[0] <= stored) & (stored <= self.padding_range[1])

    def _restore_padding(self, stored: NDArray[Any], low: int, high: int) -> None:
        """Make exactly those voxels of `stored` padding that are padding in this volume."""
        is_padding = self._is_padding(self.stored)
        is_collision = self._is_padding(stored) & ~is_padding
        stored[is_collision] = np.where(self.stored[is_collision] > high, high + 1, low - 1)
        np.copyto(stored, self.stored, where=is_padding)

    def _is_scaled(self) -> bool:
        return bool(np.any(self.slope != 1) or np.any(self.intercept != 0))


def _copy_across(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    """Fill and return `target`, whose axes may lie in another order in memory.

    NumPy's own copy misses the cache at nearly every voxel where sides are powers of two. A plane
    that holds the fastest axis of both arrays, made contiguous first, stays in the cache.
    """
    fastest = {int(np.abs(array.strides).argmin()) for array in (target, source)}
    axis = min({0, 1, 2} - fastest)
    for place, plane in zip(
        np.moveaxis(target, axis, 0), np.moveaxis(source, axis, 0), strict=True
    ):
        place[...] = plane.copy(order="K")
    return target


class Origin(Protocol):
    """All that a file held besides its voxels, and the way to write the two together again."""

    @property
    def format(self) -> str: ...

    def write(self, scan: Scan, path: Path, name: str) -> None:
        """Write `scan` at `path`, a temporary place for an output that will be called `name`."""


@runtime_checkable
class PairOrigin(Protocol):
    """An origin whose format can store the header and the voxels in separate files."""

    def write_pair(self, scan: Scan, header_path: Path, data_path: Path, data_name: str) -> None:
        """Write `scan` to two temporary paths. The data file will be renamed to `data_name`."""


@dataclass(frozen=True, eq=False)
class Scan:
    """One file or DICOM series: its volumes, and what is needed to write it back."""

    name: str
    """What messages call it: its path, never text from its header."""
    volumes: tuple[Volume, ...]
    origin: Origin | None = None
    """None for a scan that was given in memory."""
    files: tuple[Path, ...] = ()
    sidecar: Mapping[str, Any] = field(default_factory=dict)
    mark: Mark | None = None
    is_unverified: bool = False
    """Whether the voxels are the output of a model whose result holdstill does not verify."""

    def derived(self, mark: Mark, voxels: Mapping[int, NDArray[np.float32]]) -> Scan:
        """This scan with new intensities, as `Volume.voxels` orders them, in some volumes."""
        volumes = tuple(
            volume.with_voxels(voxels[index]) if index in voxels else volume
            for index, volume in enumerate(self.volumes)
        )
        return replace(self, volumes=volumes, mark=mark, is_unverified=False)
