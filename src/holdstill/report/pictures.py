"""Slices of a scan before and after correction, as pictures for a page."""

from dataclasses import dataclass
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from holdstill.report.html import data_uri
from holdstill.results import Spacing

Voxels = NDArray[np.floating]

PLANES = (
    ("Axial", 2, "ALPR"),
    ("Coronal", 1, "SLIR"),
    ("Sagittal", 0, "SPIA"),
)
"""Name, the axis across it, and the directions at its top, right, bottom and left."""

MOST_SLICES = 40
LONGEST_SIDE = 768
"""Pixels. Larger slices are reduced."""


@dataclass(frozen=True)
class Window:
    """The intensities that the pictures span."""

    black: float
    white: float
    difference: float
    """A change of this size is shown white, and its negative black."""


@dataclass(frozen=True)
class Plane:
    """Some slices across one axis, in the radiological convention."""

    name: str
    directions: str
    width_mm: float
    height_mm: float
    slice_count: int
    numbers: list[int]
    """The slices that are pictured, counted from 1."""
    pictures: dict[str, list[str]]
    """For "before" and, if it differs, "after" and "difference": a data address per slice."""


def find_window(before: Voxels, after: Voxels) -> Window:
    """One window for both volumes, so that brightness can be compared."""
    step = max(1, round((before.size / 1e6) ** (1 / 3)))
    old, new = (_finite(volume[::step, ::step, ::step]) for volume in (before, after))
    body = old >= min(old.mean(), old.max())
    black, white = min(0.0, float(np.percentile(old, 1))), float(np.percentile(old[body], 99.5))
    white = white if white > black else black + 1
    change = float(np.percentile(np.abs(new - old)[body], 99.5))
    # The floor keeps a negligible change from being magnified into a dramatic picture.
    return Window(black, white, max(change, 0.02 * (white - black)))


def picture_planes(
    before: Voxels, after: Voxels | None, spacing: Spacing, window: Window, budget: float
) -> list[Plane]:
    """The three planes, the finest or a thin slab's own first, in about `budget` bytes.

    `after` is None if nothing changed.
    """
    body = before > window.black + 0.15 * (window.white - window.black)
    planes: list[Plane] = []
    # The planes with the smallest pictures go first and pass on what they do not spend.
    for name, axis, directions in sorted(PLANES, key=lambda plane: -before.shape[plane[1]]):
        across, up = (other for other in range(3) if other != axis)
        body_voxels = body.sum((across, up))
        fullest = _pictures(before, after, axis, [int(body_voxels.argmax())], window)
        share = budget / (len(PLANES) - len(planes))
        indices = _spread(body_voxels, int(np.clip(share // _size(fullest), 1, MOST_SLICES)))
        pictures = _pictures(before, after, axis, indices, window)
        budget -= _size(pictures)
        planes.append(
            Plane(
                name,
                directions,
                before.shape[across] * spacing[across],
                before.shape[up] * spacing[up],
                before.shape[axis],
                [index + 1 for index in indices],
                pictures,
            )
        )
    widest = max(size * step for size, step in zip(before.shape, spacing, strict=True))

    def rank(axis: int) -> tuple[int, bool]:
        return -round(spacing[axis]), before.shape[axis] * spacing[axis] > widest / 3

    order = [name for name, axis, _ in sorted(PLANES, key=lambda plane: rank(plane[1]))]
    return sorted(planes, key=lambda plane: order.index(plane.name))


def picture_uri(image: Voxels, black: float, white: float) -> str:
    """A 2D array as a grey picture. The quality is high because JPEG's own errors ring too."""
    grey = np.clip((image - black) / (white - black), 0, 1) * 255
    picture = Image.fromarray(grey.round().astype(np.uint8))
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
    buffer = BytesIO()
    picture.save(buffer, "JPEG", quality=90, optimize=True)
    return data_uri(buffer.getvalue(), "image/jpeg")


def _pictures(
    before: Voxels, after: Voxels | None, axis: int, indices: list[int], window: Window
) -> dict[str, list[str]]:
    old = upright(before, axis, indices)
    stacks = {"before": (old, window.black, window.white)}
    if after is not None:
        new = upright(after, axis, indices)
        stacks["after"] = new, window.black, window.white
        stacks["difference"] = new - old, -window.difference, window.difference
    return {
        kind: [picture_uri(image, black, white) for image in stack]
        for kind, (stack, black, white) in stacks.items()
    }


def _size(pictures: dict[str, list[str]]) -> int:
    return sum(len(uri) for uris in pictures.values() for uri in uris)


def _spread(body_voxels: NDArray[np.integer], count: int) -> list[int]:
    """At most `count` evenly spaced slices among those that show the body."""
    showing = np.flatnonzero(body_voxels >= 0.1 * body_voxels.max())
    count = min(count, len(showing))
    return [int(showing[int((step + 0.5) * len(showing) / count)]) for step in range(count)]


def upright(volume: Voxels, axis: int, indices: list[int]) -> Voxels:
    """(slices, rows, columns), with each RAS axis rising towards the top or the left."""
    stack = np.moveaxis(volume, axis, 0)[indices]
    return _finite(stack.transpose(0, 2, 1)[:, ::-1, ::-1])


def _finite(values: Voxels) -> Voxels:
    return np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
