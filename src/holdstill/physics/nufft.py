"""The Fourier transform of a moved volume, one phase-encoding line at a time.

A line is a plane of k-space, and turning the volume tilts that plane. This non-uniform FFT uses
the fact that its points lie on a plane: only the phase axis is interpolated, with four taps. The
turn within the plane is two exact sheared DFTs. That costs a sixteenth of the taps of a general
3D NUFFT and a quarter of its memory.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.physics.chunks import chunks
from holdstill.physics.fourier import StretchedDft, centred, phasor
from holdstill.physics.poses import rotation_matrices

OVERSAMPLING = 2
TAPS = 4
KERNEL_SHAPE = 2.3 * TAPS  # of the "exponential of a semicircle"; errors are about 1e-3


def _fast_size(least: float) -> int:
    """Even, and with small factors only."""
    from scipy.fft import next_fast_len  # slow to load, and a still scan never needs it

    return 2 * int(next_fast_len(math.ceil(least / 2), real=True))


def _kernel(distance: Tensor) -> Tensor:
    inside = distance.square().mul_(-((2 / TAPS) ** 2)).add_(1).clamp_(min=1e-4)
    return inside.sqrt_().sub_(1).mul_(KERNEL_SHAPE).exp_()


class Planes(NamedTuple):
    """The factors of the transform for a few planes, in the order that they are applied."""

    first_row: Tensor
    weights: Tensor
    readout_shear: Tensor
    readout_dft: StretchedDft
    slice_shear: Tensor
    slice_dft: StretchedDft
    slice_shift: Tensor


class PlaneNufft:
    """Samples the spectra of real volumes of shape (slices, readout, phase) on moved planes.

    For a pose of zero, line k is `torch.fft.fftn(volume)[..., k]`. Lines may be fractional. They
    must lie within `lines`, and no pose may turn further than `turn` degrees about any axis.
    """

    def __init__(
        self,
        shape: Sequence[int],
        spacing: Sequence[float],
        lines: tuple[float, float],
        turn: float,
        device: torch.device,
    ) -> None:
        self.shape = tuple(shape)
        self.spacing = torch.tensor(spacing, dtype=torch.float32, device=device)
        self.device = device
        slices, readout, phase = (n * d for n, d in zip(shape, spacing, strict=True))
        slope = math.tan(math.radians(min(turn, 45)))

        # The shears must not wrap the volume round before the last of them is applied.
        self.padded = (
            _fast_size((slices + slope * (phase + readout)) / spacing[0]),
            _fast_size((readout + slope * phase) / spacing[1]),
        )
        starts = [p // 2 - n // 2 for p, n in zip(self.padded, shape, strict=False)]
        self._inside = slice(None), *(slice(s, s + n) for s, n in zip(starts, shape, strict=False))

        reach = slope * phase * (0.5 / spacing[0] + 0.5 / spacing[1]) + slope**2 * shape[2]
        self.lowest_row = math.floor((lines[0] - reach) * OVERSAMPLING) - TAPS // 2
        highest_row = math.ceil((lines[1] + reach) * OVERSAMPLING) + TAPS // 2
        rows = torch.arange(self.lowest_row, highest_row + 1, device=device)
        period = OVERSAMPLING * shape[2]
        position = torch.arange(shape[2] // 2 + 1, device=device)
        offsets = torch.linspace(-TAPS / 2, TAPS / 2, 16 * TAPS + 1, device=device)
        roll_off = phasor(position[:, None] * offsets / period).real @ _kernel(offsets) / 16
        waves = phasor(rows[:, None] * position % period / period) / roll_off
        waves[:, 0] /= 2  # the centre is on both sides
        # Cosines are even about the centre and sines odd, so half of each will do: (rows, half).
        self.cosines, self.sines = waves.real.contiguous(), waves.imag.contiguous()

    def tabulate(self, volume: Tensor) -> Tensor:
        """The oversampled spectrum that `sample` reads, as (rows, slices, readout)."""
        middle = self.shape[2] // 2
        table = volume.new_zeros(len(self.sines), *self.padded, dtype=torch.complex64)
        for part in chunks(self.shape, self.device):
            columns, inside = volume[part].flatten(0, 1), table[self._inside][:, part]
            ahead = F.pad(columns[:, middle:], [0, 1 - self.shape[2] % 2])
            behind = columns[:, : middle + 1].flip(1)
            parts = self.cosines @ (ahead + behind).T, self.sines @ ahead.sub_(behind).T
            inside.copy_(torch.complex(*parts).view(inside.shape))
        for rows in self._chunks(len(table)):
            table[rows] = torch.fft.fft2(table[rows])
        return table

    def plan(self, lines: Tensor, poses: Tensor) -> Iterator[Planes]:
        """Prepare (n,) lines in (n, 6) poses. Keep it in a list to use it more than once."""
        return (self._planes(lines[chunk], poses[chunk]) for chunk in self._chunks(len(lines)))

    @staticmethod
    def sample(table: Tensor, plan: Iterable[Planes]) -> Tensor:
        """The planned lines, as (n, slices, readout) spectra in FFT order."""
        spectra = []
        for planes in plan:
            tilted = table.gather(0, planes.first_row) * planes.weights[0]
            for tap in range(1, TAPS):
                tilted.addcmul_(table[tap:].gather(0, planes.first_row), planes.weights[tap])
            half = planes.readout_dft(torch.fft.ifft(tilted).mul_(planes.readout_shear))
            whole = planes.slice_dft(torch.fft.ifft(half).mul_(planes.slice_shear))
            spectra.append(whole.mul_(planes.slice_shift))
        return torch.cat(spectra)

    def adjoint(self, spectra: Tensor, plan: Iterable[Planes]) -> Tensor:
        """The adjoint of `tabulate` followed by `sample`: a real volume.

        It is the real part of the transpose applied to the conjugate, which needs no new factors.
        """
        table = spectra.new_zeros(len(self.sines), *self.padded)
        for chunk, planes in zip(self._chunks(len(spectra)), plan, strict=True):
            half = planes.slice_dft.transposed(spectra[chunk].conj() * planes.slice_shift)
            half = planes.readout_dft.transposed(torch.fft.ifft(half.mul_(planes.slice_shear)))
            tilted = torch.fft.ifft(half.mul_(planes.readout_shear))
            for tap in range(TAPS):
                table[tap:].scatter_add_(0, planes.first_row, tilted * planes.weights[tap])
        for rows in self._chunks(len(table)):
            table[rows] = torch.fft.fft2(table[rows])
        volume = self.sines.new_empty(self.shape)
        middle = self.shape[2] // 2
        for part in chunks(self.shape, self.device):
            hybrid, columns = table[self._inside][:, part], volume[part].flatten(0, 1)
            even = hybrid.real.contiguous().flatten(1).T @ self.cosines
            odd = hybrid.imag.contiguous().flatten(1).T @ self.sines
            columns[:, :middle] = (even + odd)[:, 1:].flip(1)
            columns[:, middle:] = even.sub_(odd)[:, : self.shape[2] - middle]
            columns[:, middle] *= 2
        return volume

    def _chunks(self, count: int) -> list[slice]:
        return chunks((count, *self.padded), self.device)

    def _planes(self, lines: Tensor, poses: Tensor) -> Planes:
        """Frequencies are in cycles per voxel: (a, b, c) as read, (u, v, w) in the still volume."""
        turn = rotation_matrices(poses)
        ratio = self.spacing[:, None] / self.spacing
        to_still = (turn.mT * ratio).movedim(0, 2)[..., None, None]
        normal = (turn * ratio)[:, 2].T[..., None, None]  # c = normal . (u, v, w)
        voxels = (poses[:, :3] / self.spacing).T[..., None, None]
        shift = [voxels[axis] + size // 2 for axis, size in enumerate(self.shape)]
        a, b, u, v = (
            torch.fft.fftfreq(size, device=self.device) for size in (*self.shape[:2], *self.padded)
        )
        a, b, c = a[:, None], b[:, None], (lines / self.shape[2])[:, None, None]
        # The spectrum is periodic: take the period that is centred on the plane.
        u = u[:, None] - (u[:, None] - to_still[0, 2] * c).round()
        v = v - (v - to_still[1, 2] * c).round()

        scale = OVERSAMPLING * self.shape[2] / normal[2]
        row = ((c - normal[0] * u) * scale - self.lowest_row) - normal[1] * v * scale
        first = (row.floor() - (TAPS // 2 - 1)).clamp_(0, len(self.sines) - TAPS)
        taps = torch.arange(TAPS, device=self.device)[:, None, None, None]

        # Eliminating a gives v = lean * u + stretch * b + offset.
        lean = to_still[1, 0] / to_still[0, 0]
        stretch = to_still[1, 1] - lean * to_still[0, 1]
        offset = (to_still[1, 2] - lean * to_still[0, 2]) * c
        z, x = (centred(size, self.device) for size in self.padded)
        # The DFTs count from half a sample before the centre voxel.
        shift[0], shift[1] = shift[0] - to_still[0, 0] / 2, shift[1] - stretch / 2
        slide = to_still[0, 1] * b + to_still[0, 2] * c
        return Planes(
            first_row=first.long(),
            weights=_kernel(row.sub_(first) - taps),
            readout_shear=phasor((lean * u + offset) * x),
            readout_dft=StretchedDft(self.padded[1], self.shape[1], stretch),
            slice_shear=phasor(torch.addcmul(shift[1] * b + shift[2] * c, slide, z)),
            slice_dft=StretchedDft(self.padded[0], self.shape[0], to_still[0, 0]),
            slice_shift=phasor(a * shift[0]),
        )
