"""The grid on which a scan is assessed and corrected, and the way back to the scan's own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from holdstill.correction.grid import body_box, resampling, resize, respaced
from holdstill.correction.masks import is_cut, without_cut
from holdstill.physics.chunks import chunks
from holdstill.physics.frame import Frame, tissue_level
from holdstill.physics.lines import line_power
from holdstill.physics.poses import about, from_pairs
from holdstill.results import Axis, Motion, Spacing

FINEST_MM = 0.6
MOST_VOXELS = 20_000_000
"""Finer detail is passed through untouched: it holds little of an artefact, at great cost."""
ALWAYS_KEPT = 192
EMPTY_LINE = 3e-3
"""Outer lines with less than this share of the power of the lines midway were never measured."""


@dataclass(frozen=True, eq=False)
class Workspace:
    volume: Tensor
    frame: Frame
    level: float
    box: tuple[slice, slice]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, volume: Tensor, frame: Frame, level: float) -> Workspace:
        whole = volume.permute(frame.order)
        box = body_box(whole, level)
        return cls(volume, frame, level, box, _useful_shape(whole[box], frame, level))

    @property
    def cropped(self) -> Tensor:
        """A view of the scan's own voxels around the body, as (slices, readout, phase)."""
        return self._cropped(self.volume)

    @cached_property
    def body(self) -> Tensor:
        """The scan as (slices, readout, phase): cropped, with bright tissue at 1.

        A mask's zeros stay exact, which a change of grid would blur.
        """
        cropped = self.cropped
        whole = self._regridded(cropped, self.shape[0])
        if self.masked and cropped.shape != self.shape:
            whole *= resize((cropped != 0).float(), self.shape) > 0.5
        return whole

    @cached_property
    def masked(self) -> bool:
        return is_cut(self.cropped, self.level)

    @cached_property
    def uncut(self) -> Tensor:
        """Without a mask's false edge: what motion is sought in."""
        return without_cut(self.body, self.spacing) if self.masked else self.body

    @property
    def spacing(self) -> Spacing:
        return respaced(self.frame.spacing, self.cropped.shape, self.shape)

    def __getitem__(self, chosen: slice) -> Tensor:
        """These slices of `body`. Most candidate axes need only a few, so the rest is not made."""
        if self.masked:
            return self.body[chosen]
        cropped = self.cropped
        few = cropped[chosen]
        if (count := len(cropped)) != self.shape[0]:
            mixing = resampling(count, self.shape[0], cropped.device)[chosen]
            parts = chunks(cropped.transpose(0, 1).shape, cropped.device)
            few = torch.cat([torch.tensordot(mixing, cropped[:, rows], 1) for rows in parts], 1)
        return self._regridded(few, len(few))

    def _regridded(self, part: Tensor, slices: int) -> Tensor:
        scaled = part.new_empty(part.shape)
        for rows in chunks(part.transpose(0, 1).shape, part.device):
            scaled[:, rows] = part[:, rows] / self.level
        return resize(scaled, (slices, *self.shape[1:]))

    def _cropped(self, volume: Tensor) -> Tensor:
        return volume.permute(self.frame.order)[self.box]

    def fits(self, volume: Tensor, spacing: Spacing, axes: Sequence[Axis]) -> bool:
        """Whether another volume lies on this grid, and may have this phase axis."""
        axis = self.frame.phase_axis
        has_same_spacing = self.frame.spacing == tuple(spacing[index] for index in self.frame.order)
        return volume.shape == self.volume.shape and axis in axes and has_same_spacing

    def for_other(self, volume: Tensor) -> Workspace:
        """Another volume of the same shape, cropped and resampled in the same way."""
        return replace(self, volume=volume, level=tissue_level(volume))

    def restore(self, corrected: Tensor) -> Tensor:
        """The scan with the change from `body` to `corrected` made to it.

        Zeros stay, since they mark what a mask or defacing removed, and nothing turns negative.
        """
        result = self.volume.clone()
        region = self._cropped(result)
        change = resize(corrected - self.body, region.shape)
        for rows in chunks(region.transpose(0, 1).shape, region.device):
            part = region[:, rows]
            moved = torch.empty_like(part).copy_(change[:, rows]).mul_(part.sign().abs_())
            part.copy_(part.add(moved, alpha=self.level).clamp_(min=part.clamp(max=0)))
        return result

    def motion(self, pairs: Tensor, centre: Tensor, slices: slice) -> Motion:
        """The motion of these slices of `body`, from pairs that turn about `centre` mm into it."""
        shape = [self.volume.shape[axis] for axis in self.frame.order]
        starts = self.box[0].start, self.box[1].start, 0
        to_middle = [
            (size // 2 - start) * step
            for size, start, step in zip(shape, starts, self.frame.spacing, strict=True)
        ]
        poses = about(from_pairs(pairs, shape[2]), centre.new_tensor(to_middle) - centre)
        pack = slices.step and range(
            (starts[0] + slices.start) % slices.step, shape[0], slices.step
        )
        return replace(self.frame.motion(poses), slices=pack)


def _useful_shape(body: Tensor, frame: Frame, level: float) -> tuple[int, ...]:
    def coarsened(finest: float) -> list[int]:
        return [
            min(size, max(ALWAYS_KEPT, 2 * round(size * step / finest / 2)))
            for size, step in zip(body.shape, frame.spacing, strict=True)
        ]

    finest = FINEST_MM
    while math.prod(shape := coarsened(finest)) > MOST_VOXELS:
        finest *= 1.05
    power = line_power(body[::4, ::2] / level).sum(0)
    measured = torch.count_nonzero(power >= EMPTY_LINE * power[len(power) // 3])
    if measured < len(power):
        shape[2] = min(shape[2], 2 * int(measured))
    return tuple(shape)
