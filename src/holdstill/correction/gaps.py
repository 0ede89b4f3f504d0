"""Fit the poses of a few lines against a guess at them from the lines on both sides.

The ghost of a few lines spreads over the whole field of view, and the magnitude folds away the
part that falls in the air. That weakens those lines' error and leaks it into their neighbours. So
this fit compares images inside the body, not line by line.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from holdstill.correction.invert import magnitude
from holdstill.correction.matching import LARGEST_TURN, Matcher
from holdstill.correction.predict import fill
from holdstill.correction.scene import Scene
from holdstill.correction.stretches import widened
from holdstill.networks.predictor import Predictor
from holdstill.physics.nufft import PlaneNufft

PROBE, ITERATIONS = 0.05, 4
SEARCHED = 0.08
"""Cycles per millimetre: the line nearest this is the best one to search."""
FAINTEST_GHOST = 0.005
"""The share of its lines' energy that a moved guess must explain."""
SWITCH_COST = 0.02
"""The share of a line's error that another pose must explain before it is taken."""
SETTLED = 0.02
"""Millimetres or degrees."""


def first_poses(
    scene: Scene, groups: list[list[int]], predictor: Predictor
) -> tuple[Tensor, Tensor]:
    """Pairs in which one side of each group of lines has moved, and a guess at the still scene.

    This guess is drawn towards the ghosts, so it can find a pose but hardly rule one out.
    """
    pairs = scene.image.new_zeros(scene.lines, 2, 6)
    if not groups:
        return pairs, scene.image
    hidden = widened(scene.mask([line for group in groups for line in group]), 1)
    guess = fill(scene.image, hidden, predictor)
    matcher = Matcher(scene, guess, 1, scene.lines - 1)
    for group in groups:
        lines = torch.tensor(group, device=guess.device)
        pairs[lines, 0] = _ghost_pose(matcher, lines, torch.unique(pairs[:, 0], dim=0))
    return pairs, guess


def _ghost_pose(matcher: Matcher, lines: Tensor, known: Tensor) -> Tensor:
    """Movements tend to repeat, so one of the (m, 6) `known` is preferred if it does as well."""
    at_rest = known[:1] * 0
    rest = matcher.moved(lines, at_rest)[0]
    first = (matcher.scene.frequencies[2][lines] - SEARCHED).abs().argmin()
    (pose,) = matcher.search(int(lines[first]), at_rest)
    found = [matcher.refine(lines, matcher.unwrap(lines, pose, rest), rest)]
    tried = [(old, matcher.refine(lines, old, rest, 0)[1]) for old in known if old.any()]
    if tried:
        old, fit = max(tried, key=lambda pair: pair[1])
        found += [matcher.refine(lines, old, rest), (old, 1.15 * fit)]
    pose, fit = max(found, key=lambda pair: pair[1])
    return pose * (fit > FAINTEST_GHOST)


class GapFit:
    """Weighted least squares between a scene and a guess at its still self, read in `pairs`."""

    def __init__(self, scene: Scene, guess: Tensor, pairs: Tensor) -> None:
        self.scene, self.guess, self.pairs = scene, guess, pairs.clone()
        span = 0, scene.lines
        self._nufft = PlaneNufft(scene.shape, scene.spacing, span, LARGEST_TURN + 1, guess.device)
        self._table = self._nufft.tabulate(scene.whiten(guess))
        self._weight = scene.tissue_weight(guess)
        self._leak = torch.fft.fft(self._weight, norm="forward").flatten(0, 1).T.contiguous()
        self._residual = scene.whiten(scene.image - magnitude(scene.acquisition(pairs)(guess)))
        self._pull = self._weighted_lines(self._residual)

    def assign(self, lines: Sequence[int], pairs: Tensor) -> None:
        """Give these lines new (n, 2, 6) poses."""
        change = self._halves(lines, pairs).sum(1) - self._halves(lines, self.pairs[lines]).sum(1)
        spectrum = torch.zeros_like(self._pull)
        spectrum[lines] = change
        self._residual -= torch.fft.irfft(spectrum.T, self.scene.shape[2]).view(self.scene.shape)
        self._pull = self._weighted_lines(self._residual)
        self.pairs[lines] = pairs

    def choose(self, lines: Sequence[int], poses: Tensor) -> None:
        """Give lines that share a pair, either way round, the best two of (m, 6) `poses`.

        The lines must not be neighbours. A side whose pose stays in the pair keeps it.
        """
        now = self.pairs[lines[0]]
        poses = torch.cat([now, poses])
        halves = self._halves(lines, poses.expand(len(lines), -1, -1))
        halves = halves - halves[:, :2].mean(1, keepdim=True)
        agreement = (halves.conj() @ self._pull[lines, :, None]).real.sum((0, 2))
        overlap = ((halves * self._leak[0].real) @ halves.mH).real.sum(0)
        alone = 2 * agreement - overlap.diag()
        explained = (alone[:, None] + alone - 2 * overlap) / self.error(lines)
        switches = (poses != now[:, None]).any(2).float()
        # Coming to rest is likelier than any other change.
        switches *= torch.where(poses.any(1), 1.0, 0.5)
        gain = explained - SWITCH_COST * (switches[0, :, None] + switches[1])
        pair = poses[torch.stack(torch.unravel_index(gain.argmax(), gain.shape))]
        if (pair != now).any():
            swapped = (self.pairs[lines] != now).flatten(1).any(1)[:, None, None]
            self.assign(lines, torch.where(swapped, pair.flip(0), pair))

    def polish(self, held: Tensor) -> None:
        """Gauss-Newton on the one pose that is held wherever (lines, 2) `held` is true."""
        index = held.any(1).nonzero()[:, 0]
        lines, sides = index.tolist(), held[index].sum(1)[:, None, None]
        leak, pull = self._leak[index[:, None] - index], self._pull[index, :, None]
        free, pose = self.scene.freedom, self.pairs[held][0]
        probes = torch.cat([free[:1] * 0, free]) * PROBE
        before = self._halves(lines, pose.expand(len(lines), 1, 6))
        for _ in range(ITERATIONS):
            moved = self._halves(lines, (pose + probes).expand(len(lines), -1, -1))
            slopes = (moved[:, 1:] - moved[:, :1]) / PROBE
            fields = sides * torch.cat([moved[:, :1] - before, slopes], 1)
            leaked = torch.einsum("kjs,jas->kas", leak, fields)
            overlap = (fields.conj() @ leaked.mT).real.sum(0)
            slope = (fields.conj() @ pull).real.sum((0, 2))[1:] - overlap[1:, 0]
            damping = 0.02 * overlap.diag()[1:].mean() + 1e-12
            step = torch.linalg.solve(overlap[1:, 1:] + damping * (free @ free.T), slope)
            pose = pose + step.clamp(-1.5, 1.5) @ free
            if step.abs().max() < SETTLED:
                break
        self.assign(lines, torch.where(held[index, :, None], pose, self.pairs[index]))

    def search(self, line: int) -> Tensor:
        """(m, 6): for each pose that `line` has now, the best pose of its other side."""
        matcher = Matcher(self.scene, self.guess, line, line)
        return matcher.search(line, torch.unique(self.pairs[line], dim=0))

    def line_error(self, line: int) -> float:
        return self.error([line])

    def error(self, lines: Sequence[int]) -> float:
        """Roughly, the weighted squared error in these lines."""
        weight = self._leak[0].real
        error = self._pull[lines].abs().square() / weight.clamp(min=1e-3 * weight.max() + 1e-20)
        return float(error.sum()) + 1e-20

    def _halves(self, lines: Sequence[int], poses: Tensor) -> Tensor:
        """One side's share of each line in its (n, m, 6) poses, as (n, m, samples)."""
        every_line = torch.tensor(lines, device=poses.device).repeat_interleave(poses.shape[1])
        spectra = self._nufft.sample(self._table, self._nufft.plan(every_line, poses.flatten(0, 1)))
        planes: Tensor = torch.fft.ifft2(spectra)
        return planes.view(*poses.shape[:2], -1) / 2

    def _weighted_lines(self, residual: Tensor) -> Tensor:
        lines: Tensor = torch.fft.rfft(self._weight * residual).flatten(0, 1).T.contiguous()
        return lines
