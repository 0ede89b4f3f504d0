"""Steps 2, 3 and 5 for motion: choose the estimator, undo what it finds, keep what holds up."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from holdstill.correction.breathing import estimate_breathing, is_trunk
from holdstill.correction.estimate import estimate
from holdstill.correction.proposals import Proposal
from holdstill.correction.scene import Scene
from holdstill.correction.shots import estimate_shots, find_combs
from holdstill.correction.verify import verify_motion
from holdstill.correction.workspace import Workspace
from holdstill.networks.predictor import Predictor
from holdstill.physics.frame import slice_axis
from holdstill.physics.lines import weigh
from holdstill.results import Decision, Motion

Progress = Callable[[str, float], None]
"""Told the current step and the share of the work that is done."""

SMALLEST_HEAD_MM = 64
COARSEST_MM, THINNEST_2D_MM = 2.5, 2.0
"""Slices thinner than the second come from a 3D scan, however fine its pixels are."""
SHARED_LINES = 0.5
"""Another volume had the same motion if it holds up there in this share of its lines."""


class Undone(NamedTuple):
    """A proposal that held up in some slices, and the share of each line's change that was made."""

    slices: slice
    proposal: Proposal
    kept: Tensor

    def change(self, space: Workspace, predictor: Predictor) -> Tensor:
        """Lines at rest keep their share of the change, which turns and the magnitude spread."""
        body, measured = (whole[self.slices].contiguous() for whole in (space.uncut, space.body))
        change = self.proposal.change(body, measured, predictor)
        shares = torch.where(self.proposal.pairs.flatten(1).any(1), self.kept, self.kept.max())
        line = torch.arange(change.shape[2] // 2 + 1, device=change.device)
        return weigh(change, shares[line.clamp(max=len(shares) - 1)])


@dataclass(frozen=True)
class Recovery:
    space: Workspace
    body: Tensor
    undone: tuple[Undone, ...] = ()
    """One for a 3D scan, or one for each pack of slices that moved."""
    decisions: tuple[Decision, ...] = ()

    def motions(self) -> list[Motion]:
        """The largest first."""
        motions = (
            replace(
                self.space.motion(
                    proposal.pairs * (kept > 0)[:, None, None], proposal.centre(), slices
                ),
                deform=proposal.deforms,
            )
            for slices, proposal, kept in self.undone
        )
        return sorted(motions, key=lambda motion: -abs(motion.poses).sum())


def recover(space: Workspace, damage: Tensor, predictor: Predictor, report: Progress) -> Recovery:
    def progress(done: float) -> None:
        report("Finding the motion", 0.05 + done / 2)

    body, undone, decisions = space.body.clone(), [], []

    def try_in_turn(slices: slice, proposals: Iterable[Proposal]) -> None:
        for proposal in (proposal for proposal in proposals if proposal.pairs.any()):
            kept, verdicts = verify_motion(proposal, predictor)
            decisions.extend(verdicts)
            if kept.any():
                report("Undoing the motion", 0.55)
                undone.append(Undone(slices, proposal.without_rejected(kept), kept))
                body[slices] += undone[-1].change(space, predictor)
                return

    in_3d = _is_3d(space)
    if slice_axis(space.frame.spacing) or not in_3d:
        for slices, shots in _moved_shots(space, predictor, progress):
            try_in_turn(slices, [shots])
    if not undone and is_trunk(space):
        try_in_turn(slice(None), [estimate_breathing(space, predictor, progress)])
    if not undone and in_3d:
        scene = Scene.of(space.uncut, space.spacing)
        try_in_turn(slice(None), estimate(scene, damage, predictor, progress))
    return Recovery(space, body, tuple(undone), tuple(decisions))


def repeat(earlier: Recovery, space: Workspace, predictor: Predictor) -> Recovery | None:
    """Undo the same motion in the same lines of another volume; None if it did not move so.

    Echoes and Dixon images are compared voxel by voxel, so they must be changed alike.
    """
    body = space.body.clone()
    for undone in earlier.undone:
        proposal = undone.proposal.for_other(space.uncut[undone.slices])
        kept, _ = verify_motion(proposal, predictor)
        if (kept[undone.kept > 0] > 0).float().mean() < SHARED_LINES:
            return None
        body[undone.slices] += undone._replace(proposal=proposal).change(space, predictor)
    reason = "the motion found in another volume holds here too"
    decisions = (Decision(d.stage, d.lines, True, reason) for d in earlier.decisions if d.accepted)
    return Recovery(space, body, earlier.undone, tuple(decisions))


def _moved_shots(
    space: Workspace, predictor: Predictor, progress: Callable[[float], None]
) -> Iterator[tuple[slice, Proposal]]:
    """For each pack of slices that shows any."""
    body, (z, r, p) = space.uncut, space.spacing
    combs = find_combs(body, space.spacing)
    for pack, comb in enumerate(combs):
        if comb:
            progress(pack / len(combs))
            slices = slice(pack, None, len(combs))
            scene = Scene.of(body[slices], (z * len(combs), r, p), planar=True)
            yield slices, estimate_shots(scene, comb, predictor)


def _is_3d(space: Workspace) -> bool:
    """Whether this is sampled finely and widely enough to follow a rigid body in."""
    extent = min(size * step for size, step in zip(space.body.shape, space.spacing, strict=True))
    coarsest = THINNEST_2D_MM if slice_axis(space.frame.spacing) else COARSEST_MM
    return max(space.spacing) <= coarsest and extent >= SMALLEST_HEAD_MM
