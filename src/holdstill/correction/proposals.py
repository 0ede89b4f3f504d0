"""What an estimator proposes: a motion, the way to undo it, and the bands to judge it in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from holdstill.correction.grid import BODY_LEVEL, resize, respaced
from holdstill.correction.invert import Operator, invert, less_artefact, magnitude
from holdstill.correction.predict import predict
from holdstill.correction.scene import Scene
from holdstill.correction.stretches import BRIEF, constant_runs, split, true_runs
from holdstill.networks.detector import HALF_DAMAGE
from holdstill.networks.predictor import Predictor, Task
from holdstill.physics.acquisition import Acquisition
from holdstill.physics.deformation import Deformation, Layers
from holdstill.physics.lines import line_power
from holdstill.physics.poses import about, from_pairs
from holdstill.results import Spacing

Chain = Sequence[Sequence[int]]
"""Bands of lines, each of which can be right only if those before it are."""

LONGEST_BAND, ONSET_BAND = 27, 12
"""Only the lines just after a jump show which way it went, so they are judged by themselves."""
LASTING_STEPS, BRIEF_STEPS = 9, 5
"""Of inversion. Lines with sound neighbours are guessed well to begin with."""
SCENE_STEPS, ROUGH_STEPS = 4, 2
ROUGH_SHARE = 0.85
"""Part of a rough correction is right and part is new error, so less of it leaves less."""
LEAST_GAIN, CLEAR_GAIN = 0.03, 0.06
"""In the prediction of hidden lines. Tracking a head that only jumped later gains about none."""
LEAST_BREATHING_GAIN = 0.025
HIDDEN_NOISE = 8.0
"""An inverted line holds about this many times as much noise as the fit leaves unexplained."""
NOISE_DAMAGE = 0.55, 0.8
"""The range in which the predictor denoises. It does nothing below it, and guesses above it."""
NOISY = 0.675
"""Below this, denoising a lasting movement's lines gains too little for its time."""


@dataclass(frozen=True)
class Proposal(ABC):
    scene: Scene
    pairs: Tensor
    deforms: ClassVar[bool] = False

    @abstractmethod
    def chains(self) -> list[Chain]: ...

    @abstractmethod
    def change(self, body: Tensor, measured: Tensor, predictor: Predictor) -> Tensor:
        """What undoes the motion in `body`, which is the scene on its full grid.

        `measured` differs from it only in a masked scan, where it has the cut and the zeros.
        """

    def rehearsed(self, predictor: Predictor) -> Tensor:
        """The scene with the motion undone. It is judged so, before the full grid's long work."""
        return self.scene.image + self.change(self.scene.image, self.scene.image, predictor)

    def without_rejected(self, kept: Tensor) -> Self:
        """What is worth inverting, if only the `kept` lines held up."""
        return self

    def for_other(self, body: Tensor) -> Self:
        """The same motion, proposed for another volume on the same full grid."""
        scene = Scene(resize(body, self.scene.shape), self.scene.spacing, self.scene.planar)
        return replace(self, scene=scene)

    def strength(self, shares: Sequence[float]) -> float:
        """How much of a chain's change to make, if its bands leave these shares of error."""
        return 1.0

    def echoes_in(self, band: Sequence[int]) -> bool:
        """Whether these lines go on with the poses before them, and are heard to."""
        return False

    def move(self, still: Tensor) -> Tensor:
        """A still volume on the scene's grid, as the scan would show it."""
        return magnitude(self.acquisition(still)(still))

    def acquisition(self, body: Tensor) -> Operator:
        spacing = respaced(self.scene.spacing, self.scene.shape, body.shape)
        to_centre = _centre(body.shape, spacing).to(body) - self.centre()
        poses = from_pairs(about(self.pairs, to_centre), body.shape[2])
        return Acquisition(body.shape, spacing, poses)

    def centre(self) -> Tensor:
        """The point that `pairs` turn about, in millimetres from the first voxel."""
        return _centre(self.scene.shape, self.scene.spacing).to(self.pairs)


@dataclass(frozen=True)
class Jumps(Proposal):
    """Well-known poses with rests between them."""

    still: Tensor
    """A first guess at the scene without them."""
    echoing: tuple[range, ...] = ()

    def chains(self) -> list[Chain]:
        lasting = [run for run in constant_runs(self.pairs) if len(run) > BRIEF]
        return [
            *([run] for run in true_runs(self._brief())),
            *(
                [band for run in lasting if run[0] in moved for band in _bands(run)]
                for moved in true_runs(self.pairs.flatten(1).any(1))
            ),
        ]

    def echoes_in(self, band: Sequence[int]) -> bool:
        return any(band[0] - BRIEF in run and band[-1] in run for run in self.echoing)

    def rehearsed(self, predictor: Predictor) -> Tensor:
        return self.scene.image + self._rough_change

    def without_rejected(self, kept: Tensor) -> Self:
        """Turns and the magnitude would spread a false movement's error into the other lines."""
        pairs = self.pairs.clone()
        for chain in self.chains():
            lines = [line for band in chain for line in band]
            pairs[lines] *= kept[lines].any()
        if torch.equal(pairs, self.pairs):
            return self
        return replace(self, pairs=pairs).for_other(self.scene.image)

    def change(self, body: Tensor, measured: Tensor, predictor: Predictor) -> Tensor:
        acquisition = self.acquisition(body)
        start = body + resize(self._rough_change, body.shape)
        lasts = (self.pairs.flatten(1).any(1) > self._brief()).any()
        still, image = invert(measured, acquisition, start, LASTING_STEPS if lasts else BRIEF_STEPS)
        noise = self._noise(still, (magnitude(image) - measured) * (measured > BODY_LEVEL))
        if self._brief().any() or noise[noise > 0].median() > NOISY:
            still = predict(still, noise, Task.DENOISE, predictor)
            image = acquisition(still)
        return less_artefact(still, image)

    def for_other(self, body: Tensor) -> Self:
        other = super().for_other(body)
        return replace(other, still=other._inverted(other.scene.image)[0])

    @cached_property
    def _rough_change(self) -> Tensor:
        return less_artefact(*self._inverted(self.still))

    def _inverted(self, start: Tensor) -> tuple[Tensor, Tensor]:
        return invert(self.scene.image, self.scene.acquisition(self.pairs), start, SCENE_STEPS)

    def _noise(self, still: Tensor, unexplained: Tensor) -> Tensor:
        """The damage that noise does to each line that moved. Inversion has at least doubled it."""
        step = max(1, len(still) // 32)
        left, whole = (line_power(volume[::step]).sum(0) for volume in (unexplained, still))
        share = HIDDEN_NOISE * (left / (whole + 1e-20)).sqrt()
        line = torch.arange(len(share), device=share.device).clamp(max=self.scene.lines - 1)
        moved = self.pairs.flatten(1).any(1)[line]
        return (share / (share + HALF_DAMAGE)).clamp(*NOISE_DAMAGE) * moved

    def _brief(self) -> Tensor:
        runs = (run for run in constant_runs(self.pairs) if len(run) <= BRIEF)
        return self.scene.mask([line for run in runs if self.pairs[run[0]].any() for line in run])


@dataclass(frozen=True)
class Shots(Jumps):
    """Poses that repeat along k-space with the shots of a 2D scan."""

    def chains(self) -> list[Chain]:
        return [[self.pairs.flatten(1).any(1).nonzero()[:, 0].tolist()]]

    def strength(self, shares: Sequence[float]) -> float:
        """Breathing can pass for a comb, and then gains little."""
        return float(shares[0] < 1 - CLEAR_GAIN)


@dataclass(frozen=True)
class Wandering(Proposal):
    """Roughly known poses that change from line to line."""

    tracked: int
    """How many lines have poses of their own. Those beyond are left as they are."""

    def chains(self) -> list[Chain]:
        """The poses of every line rest on those nearer the centre."""
        return [split(range(2, self.tracked), LONGEST_BAND + 9)]

    def strength(self, shares: Sequence[float]) -> float:
        """Where the inner lines gain little, most of the movement found is the march's drift."""
        gain = 1 - shares[0]
        return min(1.0, gain / CLEAR_GAIN) ** 2 if gain > LEAST_GAIN else 0.0

    def change(self, body: Tensor, measured: Tensor, predictor: Predictor) -> Tensor:
        """In few steps: further ones would fit the poses' errors."""
        acquisition = self.acquisition(body)
        start = acquisition.adjoint(body)
        return ROUGH_SHARE * less_artefact(*invert(measured, acquisition, start, ROUGH_STEPS))


@dataclass(frozen=True)
class Breathing(Wandering):
    """`pairs` are those of the front of the trunk."""

    layers: Layers
    depths: Tensor
    """(lines, 2), for +k and -k."""
    deforms = True

    def chains(self) -> list[Chain]:
        first = int(self.depths.any(1).int().argmax())
        return [split(range(first, self.tracked), LONGEST_BAND)]

    def strength(self, shares: Sequence[float]) -> float:
        """A trunk is harder to guess than a head, so even the true motion gains little."""
        return float(min(shares) < 1 - LEAST_BREATHING_GAIN)

    def acquisition(self, body: Tensor) -> Operator:
        spacing = respaced(self.scene.spacing, self.scene.shape, body.shape)
        return Deformation(body.shape, spacing, self.layers, from_pairs(self.depths, body.shape[2]))


def _bands(run: range) -> list[range]:
    if len(run) <= ONSET_BAND + BRIEF:
        return [run]
    return [run[:ONSET_BAND], *split(run[ONSET_BAND:], LONGEST_BAND)]


def _centre(shape: Sequence[int], spacing: Spacing) -> Tensor:
    return torch.tensor(shape) // 2 * torch.tensor(spacing)
