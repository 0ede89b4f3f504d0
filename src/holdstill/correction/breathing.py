"""Step 2 for a trunk: find how deep the breath was at each line, and what it moved.

The back lies still. Towards the front, tissue slides towards the feet and the wall rises. A march
compares each band with the predictor's guess, moved to every pair of depths, and takes the
likeliest path through them.
"""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.depths import LayerMatch, likeliest_path
from holdstill.correction.grid import BODY_LEVEL, round_down
from holdstill.correction.marching import GUESS_WEIGHT, March, not_far_beyond
from holdstill.correction.proposals import Breathing
from holdstill.correction.scene import Scene, conjugate_gradients
from holdstill.correction.workspace import Workspace
from holdstill.networks.layers import SIZE_STEP
from holdstill.networks.predictor import Predictor
from holdstill.physics.deformation import Deformation, Layers
from holdstill.physics.frame import Frame
from holdstill.physics.lines import weigh
from holdstill.physics.poses import from_pairs
from holdstill.results import Spacing

NARROWEST_TRUNK_MM = 220
"""From left to right. Heads and limbs are narrower."""
ACROSS_MM, ALONG_MM = 3.0, 2.0
FINEST_TRACKED = 0.16
"""Cycles per millimetre."""
FIRST_LINE, LOOK_AHEAD = 3, 5
LAYERS = 6
RISES, BENDS = (0.2, 0.3, 0.45, 0.6), (0.5, 0.9)
"""How far the wall rises for each millimetre of sliding, and the power with which sliding grows."""
DEEPEST, DEPTHS = 17.5, 29
"""Millimetres of sliding either way, and how many depths are tried."""
ROUGH_MM, ROUGH_SLICES, ROUGHLY_TRACKED = 5.0, 16, 0.1
"""The smaller scene that is enough to grade a scan, in under half of the time."""


def is_trunk(space: Workspace) -> bool:
    """By the width of the median axial slice, so that shoulders under a head do not count."""
    inside = space.frame.leave(space.cropped)[:, ::2, ::2] > BODY_LEVEL * space.level
    widths = (inside.sum(1) > 2).sum(0) * space.frame.spacing[space.frame.reverse_order[0]]
    return bool(widths.median() >= NARROWEST_TRUNK_MM)


def estimate_breathing(
    space: Workspace, predictor: Predictor, progress: Callable[[float], None]
) -> Breathing:
    scene = _scene(space.uncut, space.spacing, ACROSS_MM)
    last = min(scene.lines - 1, scene.lines_under(FINEST_TRACKED))
    fields = _fields(scene.image, space.frame)
    march = _march(scene, last, fields, DEPTHS, predictor, progress)
    pairs = F.pad(march.depths[..., None] * march.layers.shifts[-1], [0, 3])
    return Breathing(scene, pairs, last, march.layers, march.depths)


def displacement(space: Workspace, predictor: Predictor) -> float:
    """The percentage by which a rough march changes the middle slices, which must be axial."""
    scene = _scene(space.uncut, space.spacing, ROUGH_MM)
    fields = _fields(scene.image, space.frame)
    usual = fields[len(fields) // 2]
    image = scene.image[max(0, (len(scene.image) - ROUGH_SLICES) // 2) :][:ROUGH_SLICES]
    last = min(scene.lines - 1, scene.lines_under(ROUGHLY_TRACKED))
    scene = not_far_beyond(Scene(image, scene.spacing, scene.planar), last)
    march = _march(scene, last, [usual], DEPTHS // 2 + 1, predictor, lambda done: None)
    change = (march.still - scene.image) * (scene.image > BODY_LEVEL)
    return float(100 * change.norm() / scene.image.norm())


def _march(
    scene: Scene,
    last: int,
    fields: list[Layers],
    depths: int,
    predictor: Predictor,
    progress: Callable[[float], None],
) -> BreathMarch:
    """Out to the line `last`, with whichever of `fields` has fitted best so far."""
    march, costs = BreathMarch(scene, predictor, fields[0]), scene.image.new_zeros(len(fields))
    levels = torch.linspace(-DEEPEST, DEEPEST, depths, device=costs.device)
    start = FIRST_LINE
    while start < last:
        band = range(start, min(start + min(max(2, start // 4), 8), last))
        part, guess = march.guess(band)
        seen = range(start, min(band.stop + min(LOOK_AHEAD, start // 2), part.lines))
        match = LayerMatch(part, guess, seen, march.layers)
        costs += torch.stack(
            [match.costs(field, levels[::2], len(band)).amin((1, 2)).sum() for field in fields]
        )
        march.layers = fields[int(costs.argmin())]
        table = match.costs(march.layers, levels, len(seen))
        path = likeliest_path(table, levels, march.depths[start - 1], start)
        march.depths[band] = path[: len(band)]
        march.depths[band.stop :] = march.depths[band.stop - 1]
        march.mend(band, part, guess)
        start = band.stop
        progress(start / last)
    return march


class BreathMarch(March):
    """`depths` is (lines, 2), for +k and -k."""

    def __init__(self, scene: Scene, predictor: Predictor, layers: Layers) -> None:
        super().__init__(scene, predictor)
        self.layers, self.depths = layers, scene.image.new_zeros(scene.lines, 2)

    def explain(self, lines: Tensor, part: Scene, guess: Tensor) -> Tensor | None:
        if not self.depths[lines].any():
            return None
        depths, mask = from_pairs(self.depths, part.shape[2]), part.mask(lines)
        moved = Deformation(part.shape, part.spacing, self.layers, depths)
        return guess + conjugate_gradients(
            lambda volume: moved.adjoint(weigh(moved(volume).real, mask)) + GUESS_WEIGHT * volume,
            moved.adjoint(weigh(part.image - moved(guess).real, mask)),
            3,
        )


def _scene(body: Tensor, spacing: Spacing, across_mm: float) -> Scene:
    steps = zip(body.shape, spacing, (across_mm, across_mm, ALONG_MM), strict=True)
    shape = [max(SIZE_STEP, round_down(size * min(1, step / least))) for size, step, least in steps]
    return Scene(body, spacing, planar=spacing[0] >= across_mm).resized(shape)


def _fields(body: Tensor, frame: Frame) -> list[Layers]:
    _, forwards, upwards = frame.reverse_order
    place, axes = torch.linspace(0, 1, LAYERS)[:, None].to(body), torch.eye(3).to(body)
    extent = _extent(body, forwards)
    return [
        Layers(forwards, *extent, rise * place * axes[forwards] - place**bend * axes[upwards])
        for rise, bend in itertools.product(RISES, BENDS)
    ]


def _extent(body: Tensor, axis: int) -> tuple[float, float]:
    """Where the body begins and ends, as shares of the axis."""
    mass = (body > BODY_LEVEL).movedim(axis, 0).sum((1, 2)).cumsum(0)
    start, stop = (int((mass < share * mass[-1]).sum()) for share in (0.01, 0.98))
    return start / len(mass), (stop + 1) / len(mass)
