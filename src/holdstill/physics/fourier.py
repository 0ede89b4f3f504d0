"""Waves, and a discrete Fourier transform whose samples may be any distance apart."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def phasor(cycles: Tensor) -> Tensor:
    """exp(-2 pi i cycles). Several times faster than torch.polar on a CPU."""
    angle = cycles * (-2 * math.pi)
    return torch.complex(angle.cos(), angle.sin())


def centred(size: int, device: torch.device) -> Tensor:
    """Voxel positions relative to the centre voxel."""
    return torch.arange(size, dtype=torch.float32, device=device) - size // 2


class StretchedDft:
    """The spectra, at `fftfreq(frequencies)`, of an even number of samples that lie `step` apart.

    Position 0 is midway along the samples. Cosines are even about it and sines odd, so two real
    matrices of half the size do the work, in a quarter of the time that a complex one takes.
    `step` is (n, 1, 1): one for each of a batch of planes.
    """

    def __init__(self, samples: int, frequencies: int, step: Tensor) -> None:
        position = torch.arange(samples // 2, device=step.device) + 0.5
        cycles = torch.arange(frequencies // 2 + 1, device=step.device)[:, None] / frequencies
        angle = step * (2 * math.pi * cycles * position)
        self._cosines, self._sines = angle.cos(), angle.sin()
        self._positive = (frequencies + 1) // 2

    def __call__(self, planes: Tensor) -> Tensor:
        """(n, columns, samples) to (n, frequencies, columns)."""
        behind, ahead = planes.mT.contiguous().chunk(2, 1)
        plus, minus = _both_ways(self._cosines, self._sines, ahead, behind.flip(1))
        return torch.cat([plus[:, : self._positive], minus[:, 1:].flip(1)], 1)

    def transposed(self, spectra: Tensor) -> Tensor:
        """(n, frequencies, columns) to (n, columns, samples)."""
        missing = self._cosines.shape[1] - self._positive
        plus = F.pad(spectra[:, : self._positive], [0, 0, 0, missing])
        minus = F.pad(spectra[:, self._positive :], [0, 0, 0, 1]).flip(1)
        ahead, behind = _both_ways(self._cosines.mT, self._sines.mT, plus, minus)
        return torch.cat([behind.flip(1), ahead], 1).mT.contiguous()


def _both_ways(cos: Tensor, sin: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """With w = cos - i sin: w @ first + conj(w) @ second, and conj(w) @ first + w @ second."""
    even, odd = (
        (matrix @ part.view(torch.float32)).view(torch.complex64)
        for matrix, part in ((cos, first + second), (sin, first - second))
    )
    return even.sub(odd, alpha=1j), even.add_(odd, alpha=1j)
