"""Brief movements, such as nods, and the exact line at which a lasting one began.

Two unrelated poses average to half the power, so a brief movement leaves a dip in the spectrum.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.gaps import GapFit, first_poses
from holdstill.correction.grid import filtered
from holdstill.correction.jumps import SMALLEST_JUMP
from holdstill.correction.predict import fill
from holdstill.correction.scene import Scene
from holdstill.correction.stretches import BRIEF, LONGEST_NOD, constant_runs, true_runs, widened
from holdstill.networks.predictor import Predictor
from holdstill.physics.lines import line_power
from holdstill.physics.poses import fits_swapped

FAR_APART = 20
"""Lines. Gaps that are nearer than this spoil each other's guess, and are hidden in turn."""
WIDEST_DIP = 11
SHALLOWEST_DIP = 0.11
"""In log power. Still anatomy is smoother than this."""


def find_nods(scene: Scene, predictor: Predictor) -> Tensor:
    """Rough pairs for the lines that lie in a dip."""
    z, r, _ = scene.frequencies
    detail = filtered(scene.image, (z.square() + r.square()) * scene.passband)
    level = (line_power(detail).sum(0) + 1e-20).log()[None]
    slope = (
        F.pad(level.diff(), [15, 15], "reflect").unfold(1, 31, 1).sort().values[..., 8:-8].mean(2)
    )
    level = level[:, 1:] - slope.cumsum(1)

    def highest(values: Tensor, width: int) -> Tensor:
        return F.max_pool1d(values, width, 1, width // 2)

    depth = F.pad(-highest(-highest(level, WIDEST_DIP), WIDEST_DIP) - level, [1, 0])
    deepest = highest(depth, 5)
    dipped = widened(((deepest > SHALLOWEST_DIP) & (depth > 0.55 * deepest))[0], 0)
    dips = sorted(true_runs(dipped), key=lambda run: -float(depth[0, run].sum()) / (run[0] + 20))
    # Anatomy often makes dips near the centre, and the outer lines say nothing about those.
    part = scene.inner(max([32, *(3 * run.stop for run in dips)]))
    pairs, _ = first_poses(part, [list(run) for run in dips], predictor)
    return F.pad(pairs, [0, 0, 0, 0, 0, scene.lines - part.lines])


def refit(scene: Scene, pairs: Tensor, still: Tensor, predictor: Predictor) -> Tensor:
    """Decide afresh on the poses near every change of pose."""
    doubtful = torch.zeros(scene.lines, dtype=torch.bool, device=pairs.device)
    for run in constant_runs(pairs)[1:]:
        returns = run.stop < len(pairs) and not pairs[run.stop].any()
        if len(run) > (LONGEST_NOD if returns else BRIEF):
            doubtful[run[0] - 2 : run[0] + 1] |= pairs[run[0]].any()
        else:
            doubtful[run] |= pairs[run[0]].any()
    every_window = true_runs(widened(doubtful, 1))
    apart = all(b.start - a.stop > FAR_APART for a, b in itertools.pairwise(every_window))
    turns = [every_window] if apart else [every_window[::2], every_window[1::2]]
    for windows in filter(None, turns):
        hidden = scene.mask([line for window in windows for line in window])
        fit = GapFit(scene, fill(still, hidden, predictor), pairs)
        for window in windows:
            _explain(fit, window)
        pairs = fit.pairs
    return pairs


def _explain(fit: GapFit, window: range) -> None:
    """Try the poses seen nearby or in other nods, then search the line that fits worst."""
    nods = [fit.pairs[run[0]] for run in constant_runs(fit.pairs) if len(run) <= BRIEF]
    _choose(fit, window, torch.cat([_poses_near(fit.pairs, window), *nods]))
    near, found = _poses_near(fit.pairs, window), fit.search(max(window, key=fit.line_error))
    _choose(fit, window, torch.cat([near, found[torch.cdist(found, near).amin(1) > SMALLEST_JUMP]]))
    for side in range(2):
        for run in constant_runs(fit.pairs[:, side]):
            if run[0] in window and run[-1] in window and fit.pairs[run[0], side].any():
                held = torch.zeros_like(fit.pairs[..., 0], dtype=torch.bool)
                held[run, side] = True
                fit.polish(held)
    _choose(fit, window, _poses_near(fit.pairs, window))


def _choose(fit: GapFit, window: range, poses: Tensor) -> None:
    poses = torch.unique(poses, dim=0)
    for line in sorted(window, key=fit.line_error, reverse=True):
        fit.choose([line], poses)
    # A magnitude cannot tell a line's sides apart: keep each pose on the side where it was.
    pairs = fit.pairs
    for line in range(window.start, min(window.stop + 1, len(pairs))):
        if fits_swapped(pairs[line], pairs[line - 1]):
            lines = slice(line, line + 1 if line < window.stop else None)
            pairs[lines] = pairs[lines].flip(1)


def _poses_near(pairs: Tensor, window: range) -> Tensor:
    return torch.cat([pairs[window.start - 1 : window.stop + 1].flatten(0, 1), pairs[0]])
