"""The few differences of pose that hold over whole stretches of lines, as they do after jumps.

One band's fringes give a difference roughly, and its shift along the phase axis only up to a
period. Many bands together give it exactly.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from holdstill.correction.fringes import BAND_STRIDE, ROUND_LINES, Band
from holdstill.correction.stretches import true_runs
from holdstill.physics.poses import compose

FEW_POSES = 3
CLEAR = 1.7
"""A band shows a difference that has this multiple of chance's evidence."""
USUAL_WEIGHT = 0.03
"""That of an echo's estimate. It is the better one unless the scan is smooth and fringes deep."""
LARGEST_BLUR = 1.5
"""Millimetres and degrees. Uneven smoothing passes for so small a difference, beside real ones."""
FURTHEST_CLIMB = 1.2
"""Millimetres and degrees."""


class Difference(NamedTuple):
    movement: Tensor
    """From one of a line's poses to the other, either way round."""
    lines: range
    """It began no sooner than these, and holds at least to their end."""


def pool(bands: list[Band], halves: Tensor) -> tuple[list[Difference], float]:
    """From each band's own half difference; and the evidence that they leave unexplained."""
    chance = halves.new_tensor([band.chance for band in bands])
    outer = halves.new_tensor([band.middle > ROUND_LINES for band in bands])

    def evidence(candidates: Tensor) -> Tensor:
        return torch.stack([band.evidence(candidates) for band in bands], 1)

    each, explained, claimed, found = evidence(halves), chance, chance, []
    aliases = halves.new_tensor([0, 1, -1, 2, -2, 3, -3])[:, None] * torch.eye(6).to(halves)[2]
    for _ in range(FEW_POSES):
        best = int(((each - explained).clamp(min=0) @ outer).argmax())
        candidates = halves[best] + aliases * bands[best].period
        gains = evidence(candidates)
        alias = ((gains - explained).clamp(min=0) @ outer).argmax()
        half, gain = candidates[alias], gains[alias]
        shows = gain > CLEAR * claimed
        explained = explained.maximum(gain)
        if shows.any():
            showing = [band for band, chosen in zip(bands, shows, strict=True) if chosen]
            movement = sharpen(showing, compose(half, half), 1e-6)
            gain = evidence(movement[None] / 2)[0]
            explained = explained.maximum(gain)
            found.append(_extent(bands, movement, gain, shows))
        if 2 * half.norm() > LARGEST_BLUR:
            claimed = claimed.maximum(gain)
    return found, float((each.diag() - explained).clamp(min=0) @ outer)


def _extent(bands: list[Band], movement: Tensor, gain: Tensor, shows: Tensor) -> Difference:
    """Fringes that are not there have negative evidence, so faint ones still mark a beginning."""
    clear = max(true_runs(shows), key=lambda run: float(gain[run].sum()))
    first = next((run.start for run in true_runs(gain > 0) if clear[-1] in run), clear.start)
    last = bands[clear[-1]].lines
    stop = last.stop + BAND_STRIDE if clear.stop == len(bands) else last.start
    return Difference(movement, range(bands[first].lines.start - BAND_STRIDE, stop))


def sharpen(bands: list[Band], movement: Tensor, weight: float = USUAL_WEIGHT) -> Tensor:
    """A movement between two poses, drawn from that `weight` towards what these bands show.

    Outer bands count most: nearer the centre, smooth anatomy makes a movement seem smaller.
    """
    total = movement * weight
    for band in bands:
        if band.middle > ROUND_LINES:
            half = band.climb(movement[None] / 2, 8)
            excess = float(band.evidence(half)[0] - band.chance)
            trust = excess**2 * (band.middle / 60) ** 3
            if excess > 0 and (2 * half - movement).norm() < FURTHEST_CLIMB:
                total, weight = total + trust * compose(half[0], half[0]), weight + trust
    return total / weight
