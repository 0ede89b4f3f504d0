"""Step 5: the one policy that selects among the candidates, and the account of its choice."""

from collections.abc import Sequence
from dataclasses import replace

from holdstill.correction.candidate import Candidate
from holdstill.correction.config import ACCEPTANCE
from holdstill.results import Decision, Outcome


def select_candidate(candidates: Sequence[Candidate]) -> Candidate:
    """Return the candidate to output. `candidates` starts with the unchanged input.

    A verified correction from a sibling volume has priority, because it preserves the ratios
    between the volumes. Otherwise a later candidate must lower the estimated error by a margin.
    """
    shared = [candidate for candidate in candidates if candidate.is_shared]
    if shared:
        return shared[-1]
    best = candidates[0]
    for candidate in candidates[1:]:
        max_error = (1 - ACCEPTANCE.min_error_reduction) * best.error_percent
        if candidate.error_percent < max_error:
            best = candidate
    return best


def build_outcome(
    candidates: Sequence[Candidate], selected: Candidate, rejections: Sequence[Decision]
) -> Outcome:
    """Describe the selection. `rejections` are estimates that failed before becoming candidates."""
    before, after = candidates[0].assessment, selected.assessment
    decisions = {decision: decision for decision in (*rejections, *selected.decisions)}
    for candidate in candidates:
        reason = (
            f"the estimated error would be {candidate.error_percent:.1f}%, "
            f"against {after.estimated_error:.1f}% for the selected result"
        )
        for decision in candidate.decisions:
            rejected = replace(decision, accepted=False, reason=reason)
            decisions.setdefault(decision, rejected if decision.accepted else decision)
    if selected.is_changed:
        summary = (
            f"{_describe_changes(selected)}; estimated error {before.estimated_error:.1f}% before, "
            f"{after.estimated_error:.1f}% remaining."
        )
    elif before.grade == 1:
        summary = "No motion found; left unchanged."
    else:
        summary = (
            f"No correction lowers the estimated error of {selected.error_percent:.1f}%; "
            "left unchanged."
        )
    motion, *other_packs = selected.reconstruction.motions() if selected.reconstruction else [None]
    return Outcome(
        before,
        after,
        selected.is_changed,
        summary,
        motion,
        tuple(decisions.values()),
        tuple(filter(None, other_packs)),
    )


def _describe_changes(candidate: Candidate) -> str:
    if not candidate.reconstruction:
        return "Restored by the network"
    return "Reconstructed with the estimated motion" + (
        " and restored" if candidate.is_restored else ""
    )
