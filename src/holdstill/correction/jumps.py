"""Find sudden movements by marching outwards from the centre of k-space.

The predictor guesses the next few lines from those already mended. A line that was read in the
poses assumed for it agrees with that guess. If one of its two sides has moved, only half of it
does, and a search finds the pose that explains the other half.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from holdstill.correction.differences import Difference
from holdstill.correction.marching import March
from holdstill.correction.matching import Matcher, dot
from holdstill.correction.stretches import BRIEF
from holdstill.physics.poses import compose, inverse

FIRST_LINE = 3
CENTRAL_LINES = 14
"""These are too coarse for a movement to lower their agreement much, so all are searched."""
SUSPECT_DAMAGE = 0.3
STEP_IN_DAMAGE = 0.12
"""Over three lines. Such a rise is searched even where the guess still seems to agree."""
FULL_AGREEMENT = 0.85
"""A line that holds less than this share of its guess has a side that moved."""
SWITCH_COST, NEW_POSE_COST = 0.015, 0.04
"""In the log of a line's unexplained energy. Chance alone gains about 0.02."""
SHARES = (0.5, 0.35, 0.65)
"""Of a line, that one side may explain. Ghosts in the air are lost, so a moved side has less."""
LOOK_AHEAD = 16
SHARP_LINES = 3
SMALLEST_JUMP = 0.6
"""Millimetres and degrees. A smaller one may be the guess's bias."""
SAME_POSE = 1.0
"""Millimetres and degrees. A hint this near a known pose is about that pose."""
LARGEST_LIKENESS = 0.75
"""A new pose must change a line more than this correlation allows; less may be the guess's bias."""


class Clues(NamedTuple):
    """What is known of each line before the march."""

    damage: Tensor
    differences: list[Difference]
    in_nods: Tensor
    """These lines have been mended already, and roughly: they say nothing of a jump."""


def find_jumps(march: March, start: int, clues: Clues, progress: Callable[[float], None]) -> None:
    """Fill in the march's pairs from line `start` on. They are constant between jumps."""
    damage, differences, in_nods = clues
    rising = damage.roll(-1) - damage.roll(2) > STEP_IN_DAMAGE
    scene, pairs, usual_gain = march.scene, march.pairs, 1.0
    known = torch.cat([pairs[0, :1], pairs[start - 1][pairs[start - 1].any(1)]])
    is_first = start == FIRST_LINE
    while start < scene.lines:
        if is_first and _settled(pairs[:start]):
            march.carry_on(range(start, scene.lines))
            return
        if (stop := _held_until(start, pairs[start - 1], differences)) > start:
            start = march.carry_on(range(start, min(stop, scene.lines)))
            continue
        band = march.band(start, 2)
        calm = int((damage[band] < SUSPECT_DAMAGE).int().cumprod(0).sum())
        if start > CENTRAL_LINES and calm > 3 and not pairs[start - 1].any():
            start += calm if calm == len(band) else calm - 2  # the detector may be late
            continue
        part, guess = march.guess(band)
        matcher = Matcher(part, guess, start, min(start + LOOK_AHEAD, part.lines - 1))
        for line in band:
            if in_nods[line] or _held_until(line, pairs[line - 1], differences) > line:
                pairs[line] = pairs[line - 1]
                continue
            least_gain = FULL_AGREEMENT * usual_gain
            for difference in differences:
                if line in difference.lines:
                    known = _take_hint(matcher, line, pairs[line - 1], known, difference.movement)
            _, _, gain = _best_pair(matcher, line, pairs[line - 1], known)
            suspect = bool(line <= CENTRAL_LINES or rising[line])
            if (gain < least_gain or rising[line]) and line - start >= SHARP_LINES:
                band = range(start, line)  # search there with a fresh guess
                break
            pairs[line], known, gain = _explain(
                matcher, line, pairs[line - 1], known, least_gain, suspect
            )
            usual_gain += 0.25 * (gain - usual_gain)
        march.mend(band, part, guess)
        start = band.stop
        progress(start / scene.lines)


def _settled(pairs: Tensor) -> bool:
    """Both sides have moved and come to rest. If they move again, the echo falls silent there."""
    return bool(pairs[-1].any(1).all() and (pairs[-BRIEF - 1 :] == pairs[-1]).all())


def _held_until(line: int, pair: Tensor, differences: list[Difference]) -> int:
    """If fringes further out show this very pair, nothing moved in between."""
    between = compose(pair, inverse(pair.flip(0)))
    alike = (d for d in differences if (between - d.movement).norm(dim=1).min() < SAME_POSE)
    return max((d.lines.stop for d in alike), default=line)


def _take_hint(matcher: Matcher, line: int, before: Tensor, known: Tensor, hint: Tensor) -> Tensor:
    """The known poses, and with them one a `hint` away from a side's, if it earns its place."""
    steps = torch.stack([hint, inverse(hint)]).repeat_interleave(2, 0)
    hinted = compose(steps, before.repeat(2, 1))
    hinted = hinted[torch.cdist(hinted, known).amin(1) > SAME_POSE]
    pair, cost, _ = _best_pair(matcher, line, before, torch.cat([known, hinted]))
    is_known = (pair[:, None] == known).all(2).any(1)
    if is_known.sum() != 1 or cost + NEW_POSE_COST > _best_pair(matcher, line, before, known)[1]:
        return known
    return torch.cat([known, pair[~is_known]])


def _explain(
    matcher: Matcher, line: int, before: Tensor, known: Tensor, least_gain: float, suspect: bool
) -> tuple[Tensor, Tensor, float]:
    """The pair of poses for one line, the poses known after it (rest first), and its gain."""
    pair, cost, gain = _best_pair(matcher, line, before, known)
    lines = torch.tensor([line], device=pair.device)
    for attempt in range(2):  # both sides may have moved
        if gain > least_gain and (attempt or not suspect):
            break
        partners = torch.unique(torch.cat([pair, known[:1]]), dim=0)
        fixed, found = matcher.moved(lines, partners), matcher.search(line, partners)
        costs = [_best_pair(matcher, line, before, torch.cat([known, p[None]]))[1] for p in found]
        index = costs.index(new_cost := min(costs))
        pose = found[index]
        moved = matcher.moved(lines, pose[None])[0]
        likeness = dot(fixed, moved) / (dot(fixed, fixed) * dot(moved, moved)).sqrt()
        if new_cost + NEW_POSE_COST - SWITCH_COST > cost or likeness.max() > LARGEST_LIKENESS:
            break
        ahead = torch.arange(line, matcher.last + 1, device=pair.device)
        pose = matcher.unwrap(ahead, pose, matcher.moved(ahead, partners[index, None])[0])
        pose = _with_following_lines(matcher, ahead[:4], pose, partners[index])
        if (known - pose).norm(dim=1).min() < SMALLEST_JUMP:
            break
        known = torch.cat([known, pose[None]])
        pair, cost, gain = _best_pair(matcher, line, before, known)
        before = pair
    return pair, known, gain


def _with_following_lines(matcher: Matcher, lines: Tensor, pose: Tensor, partner: Tensor) -> Tensor:
    """Refine a new pose on as many of `lines` as share it."""
    moved, fixed = matcher.moved(lines, torch.stack([pose, partner]))
    model = (moved + fixed) / 2
    gain = dot(model, matcher.measured(lines)) / dot(model, model)
    count = max(1, int((gain > FULL_AGREEMENT * gain[0]).int().cumprod(0).sum()))
    return matcher.refine(lines[:count], pose, fixed[:count])[0]


def _best_pair(
    matcher: Matcher, line: int, before: Tensor, known: Tensor
) -> tuple[Tensor, float, float]:
    """The pair of known poses that explains a line best, its cost, and the gain that it needs."""
    lines = torch.tensor([line], device=known.device)
    moved = torch.view_as_real(matcher.moved(lines, known)).flatten(1)
    agreement = moved @ torch.view_as_real(matcher.measured(lines)).flatten()
    overlap = moved @ moved.T
    plus = known.new_tensor(SHARES)[:, None, None]
    minus = 1 - plus
    size = (
        plus**2 * overlap.diag()[:, None] + minus**2 * overlap.diag() + 2 * plus * minus * overlap
    )
    gain = (plus * agreement[:, None] + minus * agreement).clamp(min=0) / (size + 1e-12)
    switched = (known != before[:, None]).any(2) * torch.where(known.any(1), 1.0, 0.5)
    cost = (1 - gain.square() * size).clamp(min=1e-3).log()
    cost = cost + SWITCH_COST * (switched[0, :, None] + switched[1])
    best = torch.unravel_index(cost.argmin(), cost.shape)
    return known[torch.stack(best[1:])], float(cost[best]), float(gain[best])
