"""Phase-encoding lines of real volumes.

In a real volume lines +k and -k are conjugates, so "line k" here means the pair, for
k = 0 .. phase / 2. The phase axis is last. Weights of lines are (..., slices, lines).
"""

import torch
from torch import Tensor


def weigh(volume: Tensor, weights: Tensor) -> Tensor:
    """Multiply each line by its weight. Lines beyond the last weight are dropped."""
    spectrum = torch.fft.rfft(volume.float())[..., : weights.shape[-1]]
    if weights.ndim > 1:
        weights = weights[..., None, :]
    weighted: Tensor = torch.fft.irfft(spectrum * weights, volume.shape[-1])
    return weighted


def line_power(volume: Tensor) -> Tensor:
    """The energy of each line in each slice, as (..., slices, phase // 2)."""
    spectrum = torch.fft.rfft(volume.float(), norm="ortho")[..., : volume.shape[-1] // 2]
    power: Tensor = 2 * (spectrum.real.square() + spectrum.imag.square()).sum(-2)
    power[..., 0] /= 2  # the centre has no partner
    return power
