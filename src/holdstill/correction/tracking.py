"""Follow a head that never rests, by marching with a free pose for every line.

Fringes give the difference between a line's two poses. Their mean is how far the line lies from
the predictor's guess at it, and any bias in that guess adds up along the march. The guess puts the
scalp too far inwards, so only tissue deep inside the head is compared.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from holdstill.correction.grid import blur, filtered, smooth
from holdstill.correction.marching import March
from holdstill.correction.matching import LARGEST_TURN
from holdstill.correction.proposals import Wandering
from holdstill.correction.scene import Scene
from holdstill.networks.predictor import Predictor
from holdstill.physics.nufft import PlaneNufft

FIRST_LINE, NARROWEST_BAND, LOOK_AHEAD = 4, 5, 6
FINEST_TRACKED = 0.36
"""Cycles per millimetre. Further out, guesses are too poor to follow."""
DEPTH_MM, DEEP = 10.0, 0.95
"""Tissue is deep where this share of a Gaussian neighbourhood of that deviation is body."""
STEP, FRINGE_ERROR = 0.1, 0.05
"""Millimetres or degrees: a pose's usual change from line to line, and the fringes' error."""
DRIFT = 0.12
"""Millimetres or degrees that the march strays in a still scan."""
GAIN_SPREAD = 0.2
INDEPENDENT_SHARE = 0.5
"""Of a line's samples."""
ITERATIONS = 3


def track(
    scene: Scene, half: Tensor, predictor: Predictor, progress: Callable[[float], None]
) -> Wandering:
    """`half` is (lines, 6): half the difference between the poses of +k and -k."""
    body = (blur(scene.image, scene.spacing, 4) > 0.1).float()
    depth = blur(body, scene.spacing, DEPTH_MM)
    deep = ((depth / depth.max() - DEEP) * 2 / (1 - DEEP)).clamp(0, 1)
    last = min(scene.lines - 1, scene.lines_under(FINEST_TRACKED))

    march, apart = March(scene, predictor), torch.stack([half, -half], 1)
    start = FIRST_LINE
    while start < last:
        band = march.band(start, NARROWEST_BAND)
        part, guess = march.guess(band)
        seen = range(start, min(band.stop + LOOK_AHEAD, part.lines))
        before = march.pairs[start - 1]
        pairs = BandFit(part, guess, seen, deep).solve(before, before.mean(0) + apart[seen])
        march.pairs[band] = pairs[: len(band)]
        march.mend(band, part, guess)
        start = band.stop
        progress(start / last)
    march.pairs[start:] = march.pairs[start - 1].mean(0) + apart[start:]
    # The two sides wander alike, so their mean is about as large as half their difference.
    doubt = DRIFT**2 / (half[:last].square().mean(0) + DRIFT**2)
    return Wandering(scene, march.pairs - doubt * march.pairs.mean(1, keepdim=True), last)


class BandFit:
    """Compares some lines with a moved guess, in the `deep` tissue.

    The lines are brought to image space as one complex field, weighted, and taken back. So each
    equation speaks for a line and its nearest neighbours, which suits poses that change slowly.
    """

    def __init__(self, scene: Scene, guess: Tensor, lines: range, deep: Tensor) -> None:
        device, gain = guess.device, scene.whitening**2 * scene.passband
        self.lines, self.samples = torch.tensor(lines, device=device), len(lines) + 8
        span = lines[0], lines[-1]
        self.nufft = PlaneNufft(scene.shape, scene.spacing, span, LARGEST_TURN + 1, device)
        self.table = self.nufft.tabulate(filtered(guess, gain))
        # A sharp end to the band would spread the scalp over the deep tissue.
        self.taper = ((lines.stop - self.lines) / 4).clamp(max=1)[:, None, None]

        self.columns = (deep.amax(2) > 0).flatten()
        along = torch.arange(self.samples, device=device) / self.samples
        deep = deep[..., (along * deep.shape[2]).long()].movedim(2, 0)
        spectra = (torch.fft.rfftn(scene.image) * gain)[..., self.lines].movedim(2, 0) * self.taper
        power = torch.fft.ifft(torch.fft.ifft2(spectra), self.samples, 0).abs().square()
        energy = smooth(smooth(smooth(power, 1), 1), 2)
        weight = deep * (energy + 0.1 * (energy * deep).sum() / (deep.sum() + 1e-9) + 1e-20).rsqrt()
        self.weight = weight.flatten(1)[:, self.columns]
        self.independent = INDEPENDENT_SHARE * (deep > 0).sum() / self.samples
        self.measured = self._weighted_lines(self._field(spectra))

        z, r = scene.positions()[:, :, 0, :2].flatten(0, 1)[self.columns].T
        p = (along[:, None] - 0.5) * scene.shape[2] * scene.spacing[2]
        self.levers = [position.deg2rad() for position in (z, r, p)]
        across_z, across_r, phase = scene.frequencies
        frequencies = across_z[..., 0], across_r[..., 0], phase[self.lines, None, None]
        self.slopes = [-2j * math.pi * frequency for frequency in frequencies]

    def solve(self, before: Tensor, pairs: Tensor) -> Tensor:
        """Gauss-Newton from (n, 2, 6) `pairs`, on a random walk from the pair `before` them.

        The differences within `pairs` are held as a prior. Each line also has a gain.
        """
        count, device = len(pairs), pairs.device
        line = torch.eye(count + 1, device=device).diff(dim=0)[:, 1:]
        walk = torch.kron(line.T @ line, torch.eye(13, device=device)) / STEP**2
        six = torch.eye(6, device=device)
        held = torch.zeros(7, 13, device=device)
        held[:6, :12], held[6, 12] = torch.cat([six, -six], 1) / (2 * FRINGE_ERROR), 1 / GAIN_SPREAD
        held = held.T @ held
        origin = torch.cat([before.flatten(), six[0, :1]])
        state = prior = torch.cat([pairs.flatten(1), origin[12:].expand(count, 1)], 1)
        for _ in range(ITERATIONS):
            gain = state[:, 12:]
            model, derivatives = self._linearise(state[:, :12].reshape(count, 2, 6))
            residual = self.measured - gain * model
            columns = torch.cat([gain[:, None] * derivatives, model[:, None]], 1)
            trust = self.independent * self.taper / (residual.square().sum(1)[:, None, None] + 1e-9)
            curvature = trust * columns @ columns.mT + held
            slope = (trust * columns @ residual[..., None])[..., 0] - (state - prior) @ held
            step = torch.linalg.solve(
                curvature.movedim(0, 2).diag_embed().permute(2, 0, 3, 1).reshape_as(walk) + walk,
                slope.flatten() - walk @ (state - origin).flatten(),
            )
            state = state + step.view(count, 13).clamp(-0.6, 0.6)
        return state[:, :12].reshape(count, 2, 6)

    def _linearise(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The (n, samples) lines in these poses, and their (n, 12, samples) derivatives."""
        plan = self.nufft.plan(self.lines.repeat(2), pairs.transpose(0, 1).flatten(0, 1))
        sides = torch.unflatten(self.nufft.sample(self.table, plan), 0, (2, -1)) * self.taper / 2
        dz, dr, dp = (self._field(sides * slope) for slope in self.slopes)
        z, r, p = self.levers
        fields = torch.stack([dz, dr, dp, r * dp - p * dr, p * dz - z * dp, z * dr - r * dz], 1)
        derivatives = self._weighted_lines(fields.flatten(0, 1)).transpose(0, 1)
        return self._weighted_lines(self._field(sides.sum(0))), derivatives

    def _field(self, spectra: Tensor) -> Tensor:
        columns = torch.fft.ifft2(spectra).flatten(-2)[..., self.columns]
        field: Tensor = torch.fft.ifft(columns, self.samples, -2)
        return field

    def _weighted_lines(self, field: Tensor) -> Tensor:
        lines = torch.fft.fft(field * self.weight, dim=-2)[..., : len(self.lines), :]
        return torch.view_as_real(lines).flatten(-2)
