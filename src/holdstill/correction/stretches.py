"""Stretches of lines that belong together."""

import itertools

import torch.nn.functional as F
from torch import Tensor

BRIEF = 7
"""A movement over at most this many lines can be guessed across, from the lines on both sides."""
LONGEST_NOD = 2 * BRIEF
"""A nod on +k and one on -k can overlap, and pass for a single one this long."""


def constant_runs(values: Tensor) -> list[range]:
    """The stretches of lines over which nothing changes."""
    changes = (values[1:] != values[:-1]).reshape(len(values) - 1, -1).any(1)
    starts = [0, *(changes.nonzero()[:, 0] + 1).tolist(), len(values)]
    return [range(start, stop) for start, stop in itertools.pairwise(starts)]


def true_runs(chosen: Tensor) -> list[range]:
    return [run for run in constant_runs(chosen) if chosen[run[0]]]


def widened(chosen: Tensor, margin: int) -> Tensor:
    """A gap to guess across. The central lines, from which any guess starts, are never in it.

    A magnitude leaks a line into its neighbours, and a guess from those would repeat its error.
    """
    gap = F.max_pool1d(chosen.float()[None], 2 * margin + 1, 1, margin)[0] > 0
    gap[:2] = False
    return gap


def split(lines: range, longest: int) -> list[range]:
    """Nearly equal parts."""
    count = -(-len(lines) // longest)
    edges = (lines.start + len(lines) * part // count for part in range(count + 1))
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]
