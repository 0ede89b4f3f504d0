"""Which bands of an estimated motion are supported by the data.

Motion is judged by prediction. Some lines are hidden, guessed from the others, and compared with
what was measured: once from the scan as it is, and once from the corrected scan, moved again. The
target is the same both times, so blur earns nothing, and a wrong pose predicts worse than none.
Long after a jump, a line's neighbours share its poses and prediction says little; an echo will do.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from holdstill.correction.predict import fill
from holdstill.correction.proposals import Proposal
from holdstill.correction.stretches import BRIEF, true_runs, widened
from holdstill.networks.predictor import Predictor
from holdstill.physics.lines import line_power, weigh
from holdstill.results import Decision

HIDDEN_LINES, HIDING_PERIOD = 3, 9


def verify_motion(proposal: Proposal, predictor: Predictor) -> tuple[Tensor, list[Decision]]:
    """The share of each line's change that holds up, and the verdict on each band."""
    scene, chains = proposal.scene, proposal.chains()
    hidden = scene.mask(
        [line for chain in chains for band in chain for line in _hidden(proposal, band)]
    )
    weight = scene.tissue_weight(scene.image).sqrt()

    def missed(predicted: Tensor) -> Tensor:
        return line_power(weight * scene.whiten(weigh(scene.image - predicted, hidden))).sum(0)

    as_it_is = missed(fill(scene.image, hidden, predictor))
    moved_again = missed(proposal.move(fill(proposal.rehearsed(predictor), hidden, predictor)))
    kept, decisions = torch.zeros_like(hidden), []
    for chain in chains:
        tested = (sorted({*band} & {*_hidden(proposal, band)}) for band in chain)
        shares = [float(moved_again[lines].sum() / as_it_is[lines].sum()) for lines in tested]
        accepted, strength = True, proposal.strength(shares) if chain else 0
        for band, share in zip(chain, shares, strict=True):
            reason = f"hidden lines were predicted with {share:.0%} of the error of no change"
            if echoes := share >= 1 and proposal.echoes_in(band):
                reason = "the lines echo the poses that held up before them"
            if not accepted:
                reason = "it builds on a rejected movement"
            accepted = accepted and (share < 1 or echoes) and strength > 0
            decisions.append(Decision("inversion", (band[0], band[-1]), accepted, reason))
            kept[band] = strength if accepted else 0
    if kept.count_nonzero() == 1:
        return kept * 0, [*_overturned(decisions, "one line alone can pass by chance")]
    return kept, decisions


def _hidden(proposal: Proposal, band: Sequence[int]) -> list[int]:
    """Every other brief stretch, and a comb through a long one that begins where it does."""
    runs = true_runs(proposal.scene.mask(band))
    if len(runs[0]) > BRIEF:
        return [line for line in band if (line - band[0]) % HIDING_PERIOD < HIDDEN_LINES]
    brief = proposal.scene.mask([line for run in runs[::2] for line in run])
    return widened(brief, 1).nonzero()[:, 0].tolist()


def _overturned(decisions: Sequence[Decision], reason: str) -> tuple[Decision, ...]:
    return tuple(replace(d, accepted=False, reason=reason) if d.accepted else d for d in decisions)
