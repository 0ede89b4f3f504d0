"""Scans whose outer lines were read on one side of k-space only, and left at zero on the other.

Such lines lose half their amplitude and ring, as after a jump, so they resemble one.
But a jump takes half their power, more here and less there; this takes three quarters, everywhere.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.grid import BODY_LEVEL
from holdstill.correction.preprocessing.slabs import select_window
from holdstill.correction.workspace import Workspace
from holdstill.networks.detector import SLAB

FIRST_SHARE, FIRST_LINE = 1 / 6, 12
"""At least this share of the lines, and this many, are read on both sides."""
SUSPECT_FALL, SURE_FALL = 2.3, 3.1
"""In power. Noise makes partial Fourier's less than 4, and ghosts make a jump's more than 2."""
MOST_UNEVEN, MOST_RAGGED = 0.33, 0.17
"""Deviations of log power: of the fall from part to part, and of the lines from a plain step."""


class Step(NamedTuple):
    line: int
    """The first that is one-sided."""
    is_sure: bool
    """Otherwise it may be a jump after all."""


def find_step(space: Workspace, power: Tensor) -> Step | None:
    """In a scan whose lines have this power. Most have no suspect fall, and are not looked at."""
    first = max(FIRST_LINE, int(FIRST_SHARE * len(power)))
    falls = _falls(power.log())[first:-9]
    if not len(falls) or falls.max().exp() < SUSPECT_FALL:
        return None
    onset = first + int(falls.argmax())
    reach = max(10, onset // 2)
    near = range(max(6, onset - reach), min(len(power), onset + reach))
    lines = torch.tensor([line for line in near if line not in (onset - 1, onset)])
    inner, distance = (lines < onset).float(), (lines / (onset - 0.5)).log()
    terms = torch.stack([torch.ones_like(inner), distance, inner, inner * distance], 1)
    levels = _power_in_parts(space[select_window(space.shape[0], SLAB, 1 / 2)]).cpu()[lines].log()
    fit = terms.pinverse() @ levels
    is_plain = (terms @ fit - levels).mean(1).std() < MOST_RAGGED and fit[2].std() < MOST_UNEVEN
    if not is_plain or fit[2].mean().exp() < SUSPECT_FALL:
        return None
    # The spectrum's curvature misleads the two measures in opposite directions.
    return Step(onset, math.exp((falls.max().item() + fit[2].mean().item()) / 2) > SURE_FALL)


def _falls(levels: Tensor) -> Tensor:
    """The step down at each line, beyond the slope on either side of it."""
    three = (levels + levels.roll(-1) + levels.roll(-2)) / 3
    far_before, before, after, far_after = (three.roll(-start) for start in (-9, -4, 1, 6))
    return before - after - (far_before - before + after - far_after) / 2


def _power_in_parts(slices: Tensor) -> Tensor:
    """(lines, parts) inside the body. A shift shows in parts of k-space, a turn in the image's."""
    inside = F.avg_pool2d((slices > BODY_LEVEL).float(), (1, 21), 1, (0, 10))
    detail = (slices - F.avg_pool2d(slices, (1, 9), 1, (0, 4))) * (2 * inside - 1).clamp(min=0)
    planes = torch.fft.rfft(detail).movedim(2, 0)
    _, z, r = planes.shape
    spectra = torch.fft.fftshift(torch.fft.fft2(planes), (1, 2))
    coarse = spectra[:, z // 4 : z - z // 4, r // 4 : r - r // 4]  # the rest is mostly noise
    parts = [
        F.adaptive_avg_pool2d(samples.abs().square(), cells).flatten(1)
        for samples, cells in ((coarse, (2, 4)), (planes, (2, 3)))
    ]
    return torch.cat(parts, 1) + 1e-9
