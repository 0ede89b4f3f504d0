"""The acquisition operator: a still volume in, the complex image of it moving out."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from holdstill.physics.chunks import chunks
from holdstill.physics.fourier import phasor
from holdstill.physics.nufft import PlaneNufft, Planes

KEPT_PLAN_SAMPLES = 12_000_000
"""A plan takes 56 bytes for each sample. Larger ones are made anew each time."""


class Acquisition:
    """Reads each phase-encoding line of a real (slices, readout, phase) volume in its own pose.

    Line k of the result is line k of the Fourier transform of the volume moved by its pose.
    `poses` is (phase, 6), and row i belongs to line i - phase // 2. Lines in the pose zero are
    copied, so they cost nothing and stay exact.
    """

    def __init__(self, shape: Sequence[int], spacing: Sequence[float], poses: Tensor) -> None:
        (moved,) = poses.any(1).nonzero(as_tuple=True)
        self.lines = moved - shape[2] // 2
        self.poses = poses[moved]
        self.nufft: PlaneNufft | None = None
        self._kept_plan: list[Planes] = []
        if len(moved):
            distance = self.lines.abs()
            span = float(distance.min()) - 1, float(distance.max()) + 1
            turn = float(self.poses[:, 3:].abs().max())
            self.nufft = PlaneNufft(shape, spacing, span, turn, poses.device)

    def __call__(self, volume: Tensor, sensitivity: Tensor | None = None) -> Tensor:
        """The complex image; with a `sensitivity`, one for each of its coils.

        Coils stay with the scanner while the volume moves. Their maps are given as
        (coils, slices, readout, 3) coefficients of `harmonics` along the phase axis.
        """
        image = volume
        if sensitivity is not None:
            image = volume * (sensitivity @ harmonics(volume.shape[2], volume.device))
        if self.nufft is None:
            return image.to(torch.complex64)
        table = self.nufft.tabulate(volume)
        if sensitivity is None:
            planes = self._read(table, self.lines, self._plan())
        else:
            # A map that varies along the phase axis mixes neighbouring frequencies into a line.
            neighbours = [
                self._read(table, lines, self.nufft.plan(lines.abs(), self.poses))
                for lines in (self.lines - offset for offset in HARMONICS)
            ]
            planes = torch.einsum("czrh,hzrl->czrl", sensitivity, torch.stack(neighbours))
        result = image.new_empty(image.shape, dtype=torch.complex64)
        for part in chunks(image.shape, image.device):
            hybrid = torch.fft.fft(image[part].to(torch.complex64))
            hybrid[..., self.lines] = planes[part]
            result[part] = torch.fft.ifft(hybrid)
        return result

    def adjoint(self, image: Tensor) -> Tensor:
        """An image, complex or real, to a real volume, for one uniform coil."""
        if self.nufft is None:
            return image.real
        planes = image.new_empty(len(self.lines), *image.shape[:2], dtype=torch.complex64)
        at_rest = image.new_empty(image.shape, dtype=torch.float32)
        for part in chunks(image.shape, image.device):
            hybrid = torch.fft.fft(image[part], norm="forward")
            planes[:, part] = hybrid[..., self.lines].movedim(2, 0)
            hybrid[..., self.lines] = 0
            at_rest[part] = torch.fft.ifft(hybrid, norm="forward").real
        for part in chunks(planes.shape, image.device):
            positive = _conjugate_negative(planes[part], self.lines[part])
            planes[part] = torch.fft.fft2(positive, norm="forward")
        return at_rest.add_(self.nufft.adjoint(planes, self._plan()))

    def _plan(self) -> Iterable[Planes]:
        assert self.nufft is not None
        if not self._kept_plan:
            plan = self.nufft.plan(self.lines.abs(), self.poses)
            if len(self.lines) * math.prod(self.nufft.padded) > KEPT_PLAN_SAMPLES:
                return plan
            self._kept_plan = list(plan)
        return self._kept_plan

    @staticmethod
    def _read(table: Tensor, lines: Tensor, plan: Iterable[Planes]) -> Tensor:
        """(slices, readout, lines), transformed along the phase axis only."""
        planes = PlaneNufft.sample(table, plan)
        for part in chunks(planes.shape, planes.device):
            planes[part] = _conjugate_negative(torch.fft.ifft2(planes[part]), lines[part])
        return planes.movedim(0, 2)


HARMONICS = (-0.5, 0.0, 0.5)
"""The frequencies that make up a coil's map along the phase axis, in cycles per field of view."""


def harmonics(size: int, device: torch.device) -> Tensor:
    """The waves of `HARMONICS`, as (3, size)."""
    cycles = torch.tensor(HARMONICS, device=device)[:, None]
    return phasor(-cycles * torch.arange(size, device=device) / size)


def _conjugate_negative(planes: Tensor, lines: Tensor) -> Tensor:
    """The volume is real, so line -k in any pose is the conjugate of line +k in that pose."""
    planes.imag.mul_(torch.where(lines < 0, -1.0, 1.0)[:, None, None])
    return planes
