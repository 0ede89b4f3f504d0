"""Walk outwards from the centre of k-space, mending each band before the next is guessed."""

import torch
from torch import Tensor

from holdstill.correction.grid import resize
from holdstill.correction.predict import fill
from holdstill.correction.scene import Scene, conjugate_gradients
from holdstill.networks.predictor import Predictor
from holdstill.physics.lines import weigh
from holdstill.physics.nufft import PlaneNufft

WIDEST_BAND = 12
OVERLAP = 4
"""Turns carry a line into its neighbours, so these many are mended again with each band."""
GUESS_WEIGHT = 0.15


def not_far_beyond(scene: Scene, line: int) -> Scene:
    """The lines that are worth keeping for a guess up to this one."""
    return scene.inner(max(32, int(1.6 * line)))


class March:
    """The caller fills in `pairs` band by band; `still` is the scene with those poses undone."""

    def __init__(self, scene: Scene, predictor: Predictor) -> None:
        self.scene, self.predictor = scene, predictor
        self.pairs = scene.image.new_zeros(scene.lines, 2, 6)
        self.still = scene.image

    def back_to(self, line: int, pairs: Tensor) -> None:
        """Take these pairs before `line`, and forget what was found and mended from there on."""
        self.pairs[:line], self.pairs[line:] = pairs[:line], 0
        before = self.scene.mask(range(line))
        self.still = self.scene.image + weigh(self.still - self.scene.image, before)

    def band(self, start: int, narrowest: int) -> range:
        """The lines from `start` that one guess can reach."""
        width = min(max(narrowest, start // 3), WIDEST_BAND)
        return range(start, min(start + width, self.scene.lines))

    def carry_on(self, lines: range) -> int:
        """Mend lines that keep the poses of the line before them. Returns the line after them."""
        self.pairs[lines] = self.pairs[lines.start - 1].clone()
        part = not_far_beyond(self.scene, lines.stop)
        self.mend(lines, part, resize(self.still, part.shape))
        return lines.stop

    def guess(self, band: range) -> tuple[Scene, Tensor]:
        """The scene without lines far beyond `band`, and its still self from the lines before."""
        part = not_far_beyond(self.scene, band.stop)
        unknown = torch.arange(part.lines, device=self.pairs.device) >= band.start
        return part, fill(resize(self.still, part.shape), unknown, self.predictor)

    def mend(self, band: range, part: Scene, guess: Tensor) -> None:
        lines = torch.arange(max(1, band.start - OVERLAP), band.stop, device=guess.device)
        if (mended := self.explain(lines, part, guess)) is not None:
            change = weigh(mended - resize(self.still, part.shape), part.mask(lines))
            self.still = self.still + resize(change, self.scene.shape)

    def explain(self, lines: Tensor, part: Scene, guess: Tensor) -> Tensor | None:
        """The volume nearest the guess that explains these lines; None if they did not move."""
        poses = self.pairs[lines].flatten(0, 1)
        if not poses.any():
            return None
        span, turn = (int(lines[0]), int(lines[-1])), float(poses[:, 3:].abs().max())
        nufft = PlaneNufft(part.shape, part.spacing, span, turn, guess.device)
        plan = list(nufft.plan(lines.repeat_interleave(2), poses))

        def read(volume: Tensor) -> Tensor:
            return torch.unflatten(nufft.sample(nufft.tabulate(volume), plan), 0, (-1, 2)).mean(1)

        def back(spectra: Tensor) -> Tensor:
            return nufft.adjoint(spectra.repeat_interleave(2, 0), plan) / guess.numel()

        measured = torch.fft.fft2(torch.fft.rfft(part.image)[..., lines].movedim(2, 0))
        return guess + conjugate_gradients(
            lambda volume: back(read(volume)) + GUESS_WEIGHT * volume,
            back(measured - read(guess)),
            4,
        )
