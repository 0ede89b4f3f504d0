"""A breathing trunk: layers from back to front, each of which shifts as far as the breath is deep.

This is `Acquisition` summed over layers, as `simulate` breathes, for the case that nothing turns.
Then no NUFFT is needed, and all layers share most of their transform.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from holdstill.physics.fourier import phasor

REACH_MM = 15.0
"""The volume's edges are continued this far across the phase axis, as tissue slides in."""


class Layers(NamedTuple):
    """Overlapping layers along `axis` that sum to the volume. Places are shares of its length."""

    axis: int
    back: float
    front: float
    shifts: Tensor
    """(layers, 3): millimetres along each axis, for a breath of depth 1."""

    def weights(self, size: int) -> Tensor:
        """(layers, ...), ready to multiply a volume that is `size` long along `axis`."""
        count, device = len(self.shifts), self.shifts.device
        place = (torch.arange(size, device=device) / size - self.back) / (self.front - self.back)
        distance = place.clamp(0, 1) * (count - 1) - torch.arange(count, device=device)[:, None]
        return (1 - distance.abs()).clamp(min=0)[..., None, None].movedim(1, 1 + self.axis)

    def moving_axes(self) -> list[int]:
        return [axis for axis in range(3) if self.shifts[:, axis].any()]

    def continued(self, shape: Sequence[int], spacing: Sequence[float]) -> dict[int, Tensor]:
        """For each axis that needs a margin, the voxel that fills each place."""
        places = {}
        for axis in {*self.moving_axes()} - {2}:
            margin = math.ceil(REACH_MM / spacing[axis])
            place = torch.arange(-margin, shape[axis] + margin, device=self.shifts.device)
            places[axis] = place.clamp(0, shape[axis] - 1)
        return places


def select(volume: Tensor, places: dict[int, Tensor]) -> Tensor:
    """Continue the last three axes. An axis of length 1 stays, since it broadcasts."""
    for axis, place in places.items():
        if volume.shape[axis - 3] > 1:
            volume = volume.index_select(axis - 3, place)
    return volume


class Deformation:
    """Reads each line at its own depth of breath. Row i of `depths` is line i - phase // 2."""

    def __init__(
        self, shape: Sequence[int], spacing: Sequence[float], layers: Layers, depths: Tensor
    ) -> None:
        self._shape, self._axis = shape, layers.axis
        self._places = layers.continued(shape, spacing)
        self._weights = select(layers.weights(shape[layers.axis]), self._places)
        self._shared = sorted({*layers.moving_axes(), 2} - {layers.axis})
        cycles = depths.new_zeros(1)
        for axis in layers.moving_axes():
            size = len(self._places[axis]) if axis in self._places else shape[axis]
            along = torch.fft.fftfreq(size, spacing[axis], device=depths.device)
            cycles = cycles + (layers.shifts[:, axis, None] * along)[..., None, None].movedim(
                1, 1 + axis
            )
        self._ramps = phasor(cycles * torch.fft.ifftshift(depths))

    def __call__(self, volume: Tensor) -> Tensor:
        hybrid = torch.fft.fftn(select(volume, self._places), dim=self._shared)
        spectrum = torch.zeros_like(hybrid)
        for weight, ramp in zip(self._weights, self._ramps, strict=True):
            spectrum.addcmul_(torch.fft.fft(hybrid * weight, dim=self._axis), ramp)
        image: Tensor = torch.fft.ifftn(spectrum, dim=[*self._shared, self._axis])
        for axis, place in self._places.items():
            image = image.narrow(axis, (len(place) - self._shape[axis]) // 2, self._shape[axis])
        return image

    def adjoint(self, image: Tensor) -> Tensor:
        margins = [0] * 6
        for axis, place in self._places.items():
            margins[4 - 2 * axis : 6 - 2 * axis] = [(len(place) - self._shape[axis]) // 2] * 2
        padded = torch.nn.functional.pad(image, margins)
        spectrum = torch.fft.fftn(padded, dim=[*self._shared, self._axis])
        hybrid = torch.zeros_like(spectrum)
        for weight, ramp in zip(self._weights, self._ramps, strict=True):
            hybrid.addcmul_(torch.fft.ifft(spectrum * ramp.conj(), dim=self._axis), weight)
        volume: Tensor = torch.fft.ifftn(hybrid, dim=self._shared).real
        for axis, place in self._places.items():
            folded = torch.zeros_like(volume.narrow(axis, 0, self._shape[axis]))
            volume = folded.index_add_(axis, place, volume)
        return volume
