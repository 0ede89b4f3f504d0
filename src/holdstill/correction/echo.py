"""Jumps, made exact and then confirmed by their echo.

While its two sides hold two poses, a line correlates with the scan moved from one pose to the
other. That involves no guess at the anatomy. Marching needs such a check: lines mended with a
wrong pose gain its echo, and the next guess then agrees with the mistake.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.differences import sharpen
from holdstill.correction.fringes import Band
from holdstill.correction.grid import filtered, smooth
from holdstill.correction.jumps import CENTRAL_LINES
from holdstill.correction.matching import Matcher, dot
from holdstill.correction.scene import Scene
from holdstill.correction.stretches import BRIEF, constant_runs
from holdstill.physics.poses import compose, inverse, rotation_matrices

LINES_USED = 12
COARSEST_ECHO = 0.11
"""Cycles per millimetre. Lines nearer the centre hold too much smooth anatomy to refine on."""
SEPARATE_MM = 3.0
"""Across the phase axis. An echo this far from the anatomy is wholly distinct from it."""
LEAST_APART = 0.3
FURTHEST_REFINEMENT = 1.2
"""Millimetres and degrees. Marching is seldom off by more."""
FAINTEST_ECHO = 0.08
"""A correlation. A perfect echo has 0.5, and chance gives about 0.02."""
FADING = 0.35
"""Lines with less than this share of their stretch's best echo do not belong to it."""
PART_WAY, STRONG_ECHO = 0.6, 0.3
"""Smooth anatomy matches itself too, better at this share of a movement, but seldom so strongly."""


class Hearing(NamedTuple):
    pairs: Tensor
    """With each lasting pose refined."""
    echoing: tuple[range, ...]
    """The stretches that echo their poses throughout."""
    silent: int | None
    """The first line that lacks its echo. Those after it were not heard."""


def confirm(scene: Scene, pairs: Tensor, bands: list[Band]) -> Hearing:
    echoing: tuple[range, ...] = ()
    even, pairs = _evened(scene), pairs.clone()
    for run in constant_runs(pairs):
        pair = pairs[run[0]].clone()
        if not pair.any() or run[-1] <= CENTRAL_LINES or len(run) <= BRIEF:
            continue
        # The side that moved last is judged, relative to the other.
        ages = (pairs[: run[0]] == pair).all(2).sum(0)
        side = int(torch.where(pair.any(1), ages, len(pairs)).argmin())
        echo = compose(pair[side], inverse(pair[1 - side]))
        matcher = _matcher(even, run, echo)
        if matcher.guess.norm() < LEAST_APART * even.image.norm():
            continue  # too small a movement to show an echo; verification will judge it
        if ages[side] <= BRIEF:
            for _ in range(2):  # a sharper pose is heard further out
                heard = range(run.start, max(_first_silent(matcher, run, echo), run.start + 12))
                echo = _refine(matcher, heard[: len(run)], echo)
            echo = sharpen([b for b in bands if b.lines[0] in heard and b.lines[-1] in heard], echo)
            pairs[(pairs[:, side] == pair[side]).all(1), side] = compose(echo, pair[1 - side])
        if (silent := _first_silent(matcher, run, echo)) < run.stop - BRIEF:
            return Hearing(pairs, echoing, silent)
        echoing += (run,)
    return Hearing(pairs, echoing, None)


def _evened(scene: Scene) -> Scene:
    """The scene in which echoes are sought: no frequency or place outweighs the others."""
    white = filtered(scene.image, scene.whitening**2 * scene.passband)
    energy = smooth(smooth(white.square(), 1), 2)
    return Scene(white * (energy + 0.3 * energy.mean()).rsqrt(), scene.spacing)


def _matcher(scene: Scene, run: range, echo: Tensor) -> Matcher:
    """Matches the scan with itself where an echo would lie beside the anatomy, not on top of it.

    Where a movement leaves tissue in place, any scan matches itself. That would pass for an echo,
    and draw the fit towards no movement.
    """
    position = scene.positions()
    travel = position @ rotation_matrices(echo).T + echo[:3] - position
    apart = scene.image * (2 * travel[..., :2].norm(dim=-1) / SEPARATE_MM - 1).clamp(0, 1)
    turn = float(echo[3:].abs().max()) + 1
    return Matcher(Scene(apart, scene.spacing), apart, run[0], run[-1], turn)


def _refine(matcher: Matcher, run: range, echo: Tensor) -> Tensor:
    first = matcher.scene.lines_under(COARSEST_ECHO)
    run = range(max(run.start, first), run.stop)
    if len(run) <= BRIEF:
        return echo
    lines = torch.tensor(run[:: -(-len(run) // LINES_USED)], device=echo.device)
    sharper, _ = matcher.refine(lines[:3], echo, None, 2)
    sharper, fit = matcher.refine(lines, matcher.unwrap(lines, sharper, None), None, 6)
    near = (sharper - echo)[[0, 1, 3, 4, 5]].norm() < FURTHEST_REFINEMENT
    return sharper if near and fit > FAINTEST_ECHO**2 else echo


def _first_silent(matcher: Matcher, run: range, echo: Tensor) -> int:
    """The line that best parts those that echo from those after them, that do not."""
    lines = torch.tensor(run, device=echo.device)
    moved = matcher.moved(lines, torch.stack([echo, PART_WAY * echo]))
    size = (dot(moved, moved) + 1e-12).sqrt()
    whole, part_way = (moved.conj() * matcher.measured(lines)).sum(2).abs() / size
    heard = (whole > part_way.clamp(max=STRONG_ECHO)) & (
        whole > max(FAINTEST_ECHO, FADING * float(whole.max()))
    )
    kept = int(F.pad((heard.float() - 0.5).cumsum(0), [1, 0]).argmax())
    return run.start + kept
