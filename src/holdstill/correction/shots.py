"""Step 2 for a stack of 2D slices: find the shots that were read in another pose.

A turbo spin echo reads every n-th line in one shot, so a movement damages a comb of lines. Slices
are often read in interleaved packs, one after the other, and each pack has its own movements.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from holdstill.correction.gaps import GapFit, first_poses
from holdstill.correction.grid import resize
from holdstill.correction.invert import invert
from holdstill.correction.predict import fill
from holdstill.correction.proposals import Shots
from holdstill.correction.scene import Scene
from holdstill.correction.stretches import widened
from holdstill.networks.predictor import Predictor
from holdstill.physics.lines import line_power
from holdstill.physics.poses import fits_swapped

FEWEST_SHOTS, MOST_SHOTS, FEWEST_ECHOES = 5, 40, 2.5
MOST_PACKS, FEWEST_SLICES = 4, 4
FINEST_FITTED = 0.35
"""Cycles per millimetre: the last line that poses are fitted to."""
TREND_TERMS = 6
LEAST_EVIDENCE = 20.0
"""Twice the log of a comb's odds against a smooth spectrum."""
DEEP = 0.55
"""Of the deepest dip. The magnitude leaks up to 0.4 of a dip into the teeth beside it."""
ROUNDS = 2
SHALLOWEST_DIP = 0.08
"""In log power. A line whose sides have unrelated poses dips by 0.7."""


@dataclass(frozen=True)
class Comb:
    """Shots s and -s share their lines, as +k and -k. Together they make tooth s of the comb."""

    shots: int
    dips: Tensor
    """How much log power each tooth has lost."""
    evidence: float

    def teeth(self, lines: int) -> Tensor:
        return _teeth(torch.arange(lines, device=self.dips.device), self.shots)


def find_combs(body: Tensor, spacing: tuple[float, ...]) -> list[Comb | None]:
    """One entry for each pack of slices, which is None where no shot stands out.

    Slices that were read all together pass for two packs with the same movements.
    """
    last = min(body.shape[2] * 2 // 5, int(FINEST_FITTED * body.shape[2] * spacing[2]))
    if last < 2 + FEWEST_SHOTS * FEWEST_ECHOES:
        return []
    power = line_power(body.diff(dim=1))[:, :last]
    options = [
        _best_combs([_every_comb(power[pack::packs].sum(0)) for pack in range(packs)])
        for packs in range(2, min(MOST_PACKS, max(2, len(body) // FEWEST_SLICES)) + 1)
    ]
    # Mixing packs makes their dips shallower. Parting them further changes nothing.
    depths = [
        sum(float(comb.dips.max()) ** 2 for comb in combs if comb) / len(combs) for combs in options
    ]
    return next(o for o, depth in zip(options, depths, strict=True) if depth >= 0.85 * max(depths))


def estimate_shots(scene: Scene, comb: Comb, predictor: Predictor) -> Shots:
    part = scene.inner(scene.lines_under(FINEST_FITTED))
    teeth = comb.teeth(part.lines)
    deep = (comb.dips > DEEP * comb.dips[1:].max()).nonzero()[:, 0].tolist()
    deep = sorted(set(deep) - {0}, key=lambda tooth: -float(comb.dips[tooth]))
    hidden = widened(torch.isin(teeth, teeth.new_tensor(deep)), 1)

    def lines_of(tooth: int) -> list[int]:
        lines: list[int] = (teeth == tooth).nonzero()[:, 0].tolist()
        return lines

    pairs, still = first_poses(part, [lines_of(tooth) for tooth in deep], predictor)
    for _ in range(ROUNDS):
        by_line = _by_line(pairs[: len(comb.dips)], comb, part.lines)
        still, _ = invert(part.image, part.acquisition(by_line), still, 4)
        fit = GapFit(part, fill(still, hidden, predictor), by_line)
        for tooth in torch.unique(teeth[hidden]).tolist():
            if tooth:
                fit.choose(lines_of(tooth), _known(fit))
        _polish(fit)
        pairs = fit.pairs

    pairs = _by_line(pairs[: len(comb.dips)], comb, scene.lines)
    still = scene.image + resize(still - part.image, scene.shape)
    return Shots(scene, pairs, still)


def _teeth(lines: Tensor, shots: int) -> Tensor:
    return torch.minimum(lines % shots, -lines % shots)


def _best_combs(packs: list[list[Comb]]) -> list[Comb | None]:
    """From each pack's comb for every number of shots. All packs have the same number."""
    best = max(zip(*packs, strict=True), key=lambda combs: sum(comb.evidence for comb in combs))
    return [
        comb if comb.evidence > LEAST_EVIDENCE and comb.dips[1:].max() > SHALLOWEST_DIP else None
        for comb in best
    ]


def _every_comb(power: Tensor) -> list[Comb]:
    line = torch.arange(2, len(power), device=power.device)
    level = (power[2:] + 1e-12).log()
    place = (line / len(power)).sqrt()
    trend = (math.pi * place[:, None] * torch.arange(TREND_TERMS, device=power.device)).cos()

    def regress(columns: Tensor) -> tuple[Tensor, float]:
        """The coefficients, and the Bayesian information criterion."""
        solution = torch.linalg.pinv(columns) @ level
        variance = float((level - columns @ solution).square().mean()) + 1e-6
        return solution, len(line) * math.log(variance) + columns.shape[1] * math.log(len(line))

    combs, (_, smooth) = [], regress(trend)
    for shots in range(FEWEST_SHOTS, min(MOST_SHOTS, int(len(line) / FEWEST_ECHOES)) + 1):
        teeth = torch.nn.functional.one_hot(_teeth(line, shots)).float()
        solution, criterion = regress(torch.cat([trend[:, 1:], teeth], 1))
        levels = solution[TREND_TERMS - 1 :]
        combs.append(Comb(shots, levels.quantile(0.65) - levels, smooth - criterion))
    return combs


def _known(fit: GapFit) -> Tensor:
    poses: Tensor = torch.unique(fit.pairs.flatten(0, 1), dim=0)
    return poses


def _polish(fit: GapFit) -> None:
    for pose in _known(fit):
        if pose.any():
            fit.polish((fit.pairs == pose).all(2))


def _by_line(by_tooth: Tensor, comb: Comb, lines: int) -> Tensor:
    """Pairs for every line. Shots follow one another, so each takes the pose nearer the last."""
    by_tooth = by_tooth.clone()
    for last, pair in itertools.pairwise(by_tooth):
        if fits_swapped(pair, last):
            pair.copy_(pair.flip(0))
    teeth = comb.teeth(lines)
    is_plus = torch.arange(lines, device=teeth.device) % comb.shots == teeth
    return torch.where(is_plus[:, None, None], by_tooth[teeth], by_tooth[teeth].flip(1))
