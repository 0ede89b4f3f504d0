"""The predictor's three exercises, drawn at random for a batch without leaving the device."""

import math

import torch
from torch import Tensor

from holdstill.networks.predictor import Task
from holdstill.physics.lines import weigh

DENOISING_SHARE = 0.25
"""Of the crops that are not for cleaning."""


def pose_tasks(
    moved: Tensor, still: Tensor, damage: Tensor, cleaning: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The predictor's three arguments, for which the right answer is `still`.

    Volumes are (batch, slices, readout, phase); `damage` is the detector's reading of `moved`, and
    `cleaning` the share of crops that get that task.
    """
    chance = torch.rand(3, len(still), 1, 1, 1, device=still.device)
    is_cleaning = chance[0] < cleaning
    is_denoising = ~is_cleaning & (chance[1] < DENOISING_SHARE)
    chosen = _random_lines(len(still), damage.shape[-1], still.device)[:, None].expand_as(damage)

    # In correction the lines that a prediction rests on are themselves only partly repaired.
    leftover = (2 * chance[2] - 1).clamp(min=0) / 2
    gapped = weigh(still + leftover * (moved - still), 1 - chosen)
    noisy = still + weigh(torch.randn_like(still), chosen) * _between(0.005, 0.15, chance[2])

    given = torch.where(is_cleaning, moved, torch.where(is_denoising, noisy, gapped))
    weights = torch.where(is_cleaning[..., 0], damage, chosen)
    is_filling = ~is_cleaning & ~is_denoising
    task = Task.CLEAN * is_cleaning + Task.DENOISE * is_denoising + Task.FILL * is_filling
    return given, weights, task.flatten()


def _random_lines(count: int, lines: int, device: torch.device) -> Tensor:
    """(count, lines) of 0 and 1: everything beyond a cut-off, a band, or a comb."""
    kind, start, width, period = torch.rand(4, count, 1, device=device)
    past_start = torch.arange(lines, device=device) - _between(2, 0.8 * lines, start.sqrt()).floor()
    width = _between(1, max(2, lines / 5), width).round()
    period = (width * _between(2, 6, period)).round()
    band = torch.where(kind < 0.7, past_start, past_start % period) < width
    return torch.logical_and(past_start >= 0, (kind < 0.4) | band).float()


def _between(low: float, high: float, share: Tensor) -> Tensor:
    """From uniform on 0 to 1, to log-uniform on `low` to `high`."""
    return low * (share * math.log(high / low)).exp()
