"""Step 2: estimate one trace of poses for a 3D scan.

Marching with the predictor's guess says where each line lies. Echoes and fringes measure the
difference between the poses of +k and -k without any guess. If a few poses account for the fringes,
the head jumped or nodded and rested in between. Otherwise it kept moving, and is tracked.
"""

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from holdstill.correction import brief, differences, fringes
from holdstill.correction.central import take_missed_jump
from holdstill.correction.echo import confirm
from holdstill.correction.grid import BODY_LEVEL, smooth
from holdstill.correction.invert import invert, less_artefact
from holdstill.correction.jumps import FIRST_LINE, SAME_POSE, Clues, find_jumps
from holdstill.correction.marching import March
from holdstill.correction.proposals import Jumps, Proposal
from holdstill.correction.scene import Scene
from holdstill.correction.stretches import BRIEF, LONGEST_NOD, constant_runs, true_runs, widened
from holdstill.correction.tracking import track
from holdstill.networks.predictor import Predictor

PREDICTION_SCALE = 0.78
"""The predictor takes most of the time, and works on a grid this much smaller across the lines."""
RESTLESS, SURELY_RESTLESS = 0.1, 0.2
"""Fringe evidence that a few poses leave: up to 0.05 after jumps and nods, else from about 0.2."""
MARCHES = 2
MANY_NODS, MARCHED_AMONG_NODS = 4, 28
"""So many nods make all lines read as damaged. Beyond this line, only fringes then show a jump."""
LASTING_DAMAGE = 0.64
"""Lines read as about 0.7 after a jump, and as 0.4 to 0.6 after a nod."""
FAINTEST_LASTING, LEAST_STEP = 0.55, 0.04
ALIKE = 0.25
"""Two poses differ by less than this share of their size: the sides may swap unseen there."""


def estimate(
    scene: Scene, damage: Tensor, predictor: Predictor, progress: Callable[[float], None]
) -> Iterator[Proposal]:
    """The likelier kind of motion first. The other is sought only if it is asked for."""
    coarse = scene.coarser(PREDICTION_SCALE)
    bands = fringes.bands_of(scene)
    steady: list[differences.Difference] = []
    if bands:
        halves, evidence = fringes.follow(bands)
        steady, unexplained = differences.pool(bands, halves)
        if unexplained > RESTLESS:
            half = fringes.per_line(bands, halves, evidence, scene.lines)
            yield track(coarse, half, predictor, progress)
        if unexplained > SURELY_RESTLESS:
            return  # jumps fitted to continuous motion can pass verification and do harm
    yield _jumps_and_nods(scene, coarse, damage, bands, steady, predictor, progress)


def _jumps_and_nods(
    scene: Scene,
    coarse: Scene,
    damage: Tensor,
    bands: list[fringes.Band],
    steady: list[differences.Difference],
    predictor: Predictor,
    progress: Callable[[float], None],
) -> Jumps:
    """Nods are undone first, or the march would take one for a jump that lasts."""
    steadier = coarse
    nods = brief.find_nods(coarse, predictor)
    in_nods = nods.flatten(1).any(1)
    # The start of a jump can pass for several nods close together, and noise for one of a line.
    groups = true_runs(widened(in_nods, 2))
    if many_nods := sum(in_nods[group].sum() > 1 for group in groups) >= MANY_NODS:
        worth_a_march = [range(MARCHED_AMONG_NODS), *(difference.lines for difference in steady)]
        lines = range(len(damage))
        damage = damage * damage.new_tensor([any(k in run for run in worth_a_march) for k in lines])
    else:
        nods = _without_false_nods(nods, damage)
        in_nods = nods.flatten(1).any(1)
    if in_nods.any():
        nods = _choose_sides(coarse, nods, coarse.image)
        change = less_artefact(*invert(coarse.image, coarse.acquisition(nods), coarse.image, 4))
        steadier = Scene(coarse.image + change, coarse.spacing)
    clues = Clues(damage, steady, widened(in_nods, 1))

    march = March(steadier, predictor)
    echoing = _march_until_confirmed(march, scene, bands, clues, lambda done: progress(0.8 * done))
    pairs, still = _combined(march.pairs, nods), march.still
    if pairs.any():
        # Nothing tells on which side the first movement fell, and rounding should not decide.
        plus, minus = pairs[pairs.flatten(1).any(1)][0].norm(dim=1)
        pairs = _choose_sides(coarse, pairs.flip(1) if minus > plus else pairs, still)
        still, _ = invert(coarse.image, coarse.acquisition(pairs), still, 3)
        pairs = _choose_sides(coarse, brief.refit(coarse, pairs, still, predictor), still)
    if not many_nods:
        pairs = _without_late_jumps(_without_false_nods(pairs, damage), damage)
    return Jumps(coarse, pairs, still, echoing)


def _without_false_nods(pairs: Tensor, damage: Tensor) -> Tensor:
    """A short movement after which the lines stay damaged is only the start of some jump."""
    pairs = pairs.clone()
    for run in true_runs(pairs.flatten(1).any(1)):
        after = damage[run.stop : run.stop + LONGEST_NOD]
        if len(run) <= LONGEST_NOD and after.median() > LASTING_DAMAGE:
            pairs[run] = 0
    return pairs


def _without_late_jumps(pairs: Tensor, damage: Tensor) -> Tensor:
    """Where the lines before a jump are as damaged as those after, its start was missed.

    Only its first lines tell which way it went. The wrong way makes a sharp but displaced image,
    which passes verification.
    """
    pairs = pairs.clone()
    for run in true_runs(pairs.flatten(1).any(1)):
        lines = slice(run.start - 4, run.start - 1)
        if len(run) > BRIEF and lines.start > 0 and not pairs[lines].any():
            before, after = damage[lines].mean(), damage[run[1:5]].mean()
            pairs[run] *= before < max(FAINTEST_LASTING, float(after) - LEAST_STEP)
    return pairs


def _march_until_confirmed(
    march: March,
    scene: Scene,
    bands: list[fringes.Band],
    clues: Clues,
    progress: Callable[[float], None],
) -> tuple[range, ...]:
    """March, and again from wherever a pose has no echo. Returns the stretches that have one."""
    start = FIRST_LINE
    for _ in range(MARCHES):
        find_jumps(march, start, clues, progress)
        if start == FIRST_LINE and (line := take_missed_jump(march, clues.differences)):
            find_jumps(march, line, clues, progress)
        pairs, echoing, silent = confirm(scene, march.pairs, bands)
        if silent is None:
            march.pairs = pairs
            break
        # A pose that never echoes may be a nod's, so its first lines are kept.
        onset = next(run.start for run in constant_runs(pairs) if silent in run)
        start = max(silent, onset + BRIEF - 2)
        march.back_to(start, pairs)
        march.pairs[start - 1] = pairs[onset - 1]
    return echoing


def _combined(jumps: Tensor, nods: Tensor) -> Tensor:
    """The first lines of a jump can pass for a nod. Those are given to the jump."""
    pairs = torch.where(jumps.any((1, 2), keepdim=True), jumps, nods)
    for before, run in itertools.pairwise(constant_runs(pairs)):
        is_alike = torch.cdist(pairs[before[0]], pairs[run[0]]).amin(1).max() < SAME_POSE
        if is_alike and nods[before[0]].any() and len(run) > BRIEF and pairs[run[0]].any():
            pairs[before] = pairs[run[0]].clone()
    return pairs


def _choose_sides(scene: Scene, pairs: Tensor, still: Tensor) -> Tensor:
    """Decide for each separate movement whether it fell on +k or on -k, relative to the first.

    Swapping them negates that movement's share of the imaginary image, which shows in the air.
    """
    moved = pairs.flatten(1).any(1)
    alike = (pairs[:, 0] - pairs[:, 1]).norm(dim=1) <= ALIKE * pairs.norm(dim=2).amax(1)
    movement = (alike.int().diff(prepend=alike[:1].int()) < 0).cumsum(0) * moved
    if movement.max() < 2:
        return pairs
    air = smooth(smooth(still, 1), 2) < BODY_LEVEL / 2
    image = scene.acquisition(pairs)(still * ~air)
    spectrum = torch.fft.rfft(image.imag)[..., :-1]
    shares = [
        torch.fft.irfft(spectrum * (movement == number), scene.shape[2])[air]
        for number in range(1, int(movement.max()) + 1)
    ]
    seen = scene.image[air] - scene.image[air].mean()
    real, imaginary = image.real[air], shares[0]
    pairs = pairs.clone()
    for number, share in enumerate(shares[1:], 2):
        kept, swapped = (torch.hypot(real, imaginary + s) @ seen for s in (share, -share))
        if swapped > kept:
            pairs[movement == number] = pairs[movement == number].flip(1)
        imaginary = imaginary + (-share if swapped > kept else share)
    return pairs
