"""A jump so near the centre of k-space that the march walked past it, though the fringes show it.

There the guess leans on the last known line, so no moved pose fits better than rest does. But just
at the jump, its movement fits far better than the opposite one, and that gives its start and way.
"""

import torch
from torch import Tensor

from holdstill.correction.differences import Difference
from holdstill.correction.jumps import CENTRAL_LINES, FIRST_LINE
from holdstill.correction.marching import March
from holdstill.correction.matching import Matcher, dot
from holdstill.physics.poses import inverse

LAST_START = 5
"""Before a later jump the other side may have moved unseen, and the result would be displaced."""
COMPARED_LINES = 4
LEAST_PREFERENCE = 0.6
"""In log unexplained energy, summed over the lines. Where both sides moved it is under 0.5."""


def take_missed_jump(march: March, differences: list[Difference]) -> int | None:
    """Give the march that jump's first line, if there is one, and return the line after it."""
    early = [d for d in differences if FIRST_LINE in d.lines and 2 * CENTRAL_LINES in d.lines]
    if not early or march.pairs[: 2 * CENTRAL_LINES].any():
        return None
    movement = early[0].movement
    poses = torch.stack([torch.zeros_like(movement), movement, inverse(movement)])
    starts = range(FIRST_LINE, LAST_START + 2)
    preferences = torch.stack([_preference(march, start, poses) for start in starts])
    best = int(preferences.abs().argmax())
    if starts[best] > LAST_START or preferences[best].abs() < LEAST_PREFERENCE:
        return None
    first = range(starts[best], starts[best] + 1)
    march.back_to(first.start, march.pairs)
    march.pairs[first.start, 0] = poses[1 if preferences[best] > 0 else 2]
    march.mend(first, *march.guess(first))
    return first.stop


def _preference(march: March, start: int, poses: Tensor) -> Tensor:
    """How much better the lines from `start` are explained by rest and pose 1 than by pose 2."""
    band = range(start, start + COMPARED_LINES)
    matcher = Matcher(*march.guess(band), band[0], band[-1])
    lines = torch.tensor(band, device=poses.device)
    moved = matcher.moved(lines, poses)
    models = moved[0] + moved[1:]
    explained = dot(models, matcher.measured(lines)).clamp(min=0).square() / dot(models, models)
    one_way, other_way = (1 - explained).clamp(min=1e-3).log().sum(1)
    return torch.sub(other_way, one_way)
