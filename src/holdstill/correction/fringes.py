"""The difference between the two poses of a line, from the echo that it leaves.

A damaged line shows the anatomy twice. Where the copies lie 2d apart, the local power spectrum is
multiplied by cos(2 pi k.d) squared: fringes. Six numbers, half the difference of the poses, fix d
everywhere. This cue uses no guess at the anatomy, so its errors do not add up along the lines.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.grid import BODY_LEVEL, filtered
from holdstill.correction.scene import Scene
from holdstill.physics.fourier import phasor

PATCH = 8
"""Samples along each side of a patch: voxels across the phase axis, and lines along it."""
PATCH_STRIDE, BAND_STRIDE = 5, 3
MOST_PATCHES = 700
DEPTH = 0.6
"""The usual amplitude of fringes in log power, once the window and noise have blurred them."""
SHARED_DOUBT = 0.5
"""Of what all patches share, this much is set aside: a scanner's filters are shared too."""
CANDIDATES = 6
ROUND_LINES = 20
"""Nearer the centre, a round and thin scalp makes fringes of its own."""
SEARCHED_PATCHES = 300
WIDEST_TURN, WIDEST_SHIFT = 7.5, 7.8
"""Degrees and millimetres between a line's two poses that the search covers."""
TRAVEL_COST = 0.04
"""Evidence that a path must gain for each millimetre or degree that it moves between bands."""


class Band:
    """The log power spectra of patches of the body, in a few lines around `middle`."""

    def __init__(self, scene: Scene, hybrid: Tensor, brightness: Tensor, first: int) -> None:
        device = hybrid.device
        self.lines = range(first, first + PATCH)
        self.middle = first + (PATCH - 1) / 2
        self.chance = 0.02 + 0.045 * math.exp(-self.middle / 40)
        """The evidence that still anatomy reaches; its coarse structure is the least isotropic."""
        window = (torch.arange(PATCH, device=device) + 0.5).mul(math.pi / PATCH).sin()
        local = torch.fft.ifft(hybrid[..., first : first + PATCH] * window)
        patches = local.unfold(0, PATCH, PATCH_STRIDE).unfold(1, PATCH, PATCH_STRIDE)
        places = (brightness > BODY_LEVEL).nonzero()
        order = torch.randperm(len(places), generator=torch.Generator().manual_seed(first))
        places = places[order[:MOST_PATCHES].to(device)]
        spectra = torch.fft.fft2(patches[places.unbind(1)] * window[:, None] * window)

        index = torch.fft.fftfreq(PATCH, device=device)
        across = torch.cartesian_prod(index, index)
        inside = across.norm(dim=1) < 0.49
        spacing = torch.tensor(scene.spacing, device=device)
        along = self.middle / scene.shape[2]
        k = F.pad(across[inside], [0, 1], value=along) / spacing
        voxel = torch.cat(
            [
                places[:, :2] * PATCH_STRIDE + (PATCH - 1) / 2,
                places[:, 2:] * scene.shape[2] / PATCH,
            ],
            1,
        )
        position = (voxel - torch.tensor(scene.shape, device=device) // 2) * spacing
        lever = torch.deg2rad(torch.linalg.cross(position[:, None], k[None]))
        self._frequencies, self._lever = k, lever[:SEARCHED_PATCHES]
        self.phase = 4 * math.pi * torch.cat([k.expand_as(lever), lever], 2).flatten(0, 1)

        radius, (z, r) = k.norm(dim=1), across[inside].T
        self._smooth: Tensor = torch.linalg.qr(torch.stack([radius**0, radius, radius.log()], 1)).Q
        power = spectra.flatten(1)[:, inside].abs().square()
        self.period = 0.5 * scene.spacing[2] / along
        """Half differences this many millimetres apart along the phase axis look alike."""
        self.pattern: Tensor = (power + 0.05 * power.mean(1, keepdim=True) + 1e-20).log().flatten()
        self.pattern = self._level(self.pattern)[0]
        self.oval = self._level((z * z - r * r).repeat(len(places)))[0]
        """The pattern of a filter that blurs one axis more than the other."""
        curvature = self.phase.T @ self.phase * (DEPTH / 2.5)
        self._step = self.phase @ torch.linalg.inv(curvature + 1e-3 * torch.eye(6, device=device))

    def _level(self, values: Tensor) -> Tensor:
        """Without what each patch's own brightness and radial fall-off can explain."""
        smooth = self._smooth
        values = values.reshape(-1, len(self.phase) // len(smooth), len(smooth))
        values = values - values @ smooth @ smooth.T
        return values.sub_(values.mean(1, keepdim=True), alpha=SHARED_DOUBT).flatten(1)

    def evidence(self, halves: Tensor) -> Tensor:
        """The variance of log power that each of (n, 6) half differences explains."""
        model = DEPTH * self._level((halves @ self.phase.T).cos())
        return ((2 * self.pattern - model) * model).mean(1)

    def climb(self, halves: Tensor, steps: int) -> Tensor:
        """Move each half difference towards the nearest peak of its evidence."""
        for _ in range(steps):
            angle = halves @ self.phase.T
            unexplained = self.pattern - DEPTH * self._level(angle.cos())
            halves = halves - (unexplained * angle.sin()) @ self._step
        return halves

    def search(self) -> Tensor:
        """The best few half differences on a grid. A phase gives the shift along the lines."""
        k, along = self._frequencies, float(self._frequencies[0, 2])
        count = math.ceil(WIDEST_TURN * math.hypot(along, 0.12) / 0.3)
        tilts = torch.linspace(-WIDEST_TURN, WIDEST_TURN, 2 * count + 1, device=k.device)
        spins = torch.linspace(0, WIDEST_TURN, 6, device=k.device)  # the opposite looks the same
        steps = torch.linspace(-WIDEST_SHIFT, WIDEST_SHIFT, 13, device=k.device)
        shifts = torch.cartesian_prod(steps, steps)
        # A small turn's fringes are the product of those of its three parts.
        first, second, third = (
            phasor(lever[:, None] * turns[:, None])
            for lever, turns in zip(
                self._lever.permute(2, 1, 0), (tilts, tilts, spins), strict=True
            )
        )
        pattern = self._level(self.pattern).view(-1, len(k))[:SEARCHED_PATCHES].T
        turned = first @ (second[:, :, None] * (third * pattern[:, None])[:, None]).flatten(1, 2).mT
        agreement = turned.flatten(1).T @ phasor(k[:, :2] @ shifts.T)
        power, shift = agreement.real.square().addcmul_(agreement.imag, agreement.imag).max(1)
        best = power.topk(CANDIDATES).indices
        ahead = agreement[best, shift[best]].angle() / (2 * math.pi * along)
        turns = torch.cartesian_prod(tilts, tilts, spins)[best]
        return torch.cat([shifts[shift[best]], ahead[:, None], turns], 1) / 2

    def peaks(self, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The best few half differences near `starts`, and their evidence."""
        halves = self.climb(starts, 3)
        halves = self.climb(halves[self.evidence(halves).topk(CANDIDATES).indices], 6)
        evidence, order = self.evidence(halves).sort(descending=True)
        return halves[order], evidence


def bands_of(scene: Scene) -> list[Band]:
    hybrid = torch.fft.rfft(filtered(scene.image, scene.whitening**1.5))
    brightness = F.avg_pool2d(scene.image.movedim(2, 0), PATCH, PATCH_STRIDE).movedim(0, 2)
    brightness = F.adaptive_avg_pool1d(brightness.roll(scene.shape[2] // (2 * PATCH), 2), PATCH)
    if (brightness > BODY_LEVEL).sum() < 50:
        return []
    starts = range(3, scene.lines - PATCH + 1, BAND_STRIDE)
    bands = [Band(scene, hybrid, brightness, first) for first in starts]
    # What is oval already at the centre of k-space is the scanner's filter, not motion.
    centre = bands[0]
    filtering = centre.pattern @ centre.oval / (centre.oval @ centre.oval)
    for band in bands:
        band.pattern -= filtering * band.oval
    return bands


def follow(bands: list[Band]) -> tuple[Tensor, Tensor]:
    """The half difference of each band and its evidence, on the path that explains them best."""
    found = [bands[0].peaks(bands[0].search())]
    for band in bands[1:]:
        found.append(band.peaks(torch.cat([found[-1][0][:3], band.search()])))
    for index in reversed(range(len(bands) - 1)):
        found[index] = bands[index].peaks(torch.cat([found[index][0], found[index + 1][0][:2]]))

    # Fringes cannot tell a difference from its opposite: continuity does (Viterbi).
    options = torch.stack([torch.cat([halves, -halves]) for halves, _ in found])
    evidence = torch.stack([gains.repeat(2) for _, gains in found])
    periods = options.new_tensor([band.period for band in bands])
    steps = options[1:, None] - options[:-1, :, None]
    steps[..., 2] = _wrapped(steps[..., 2], periods[1:, None, None])
    travel = TRAVEL_COST * steps.norm(dim=-1).clamp(max=2)
    total = evidence[0] - TRAVEL_COST / 2 * options[0].norm(dim=1)
    origins = []
    for cost, gains in zip(travel, evidence[1:], strict=True):
        total, origin = (total[:, None] - cost + gains).max(0)
        origins.append(origin)
    path = [int(total.argmax())]
    for origin in reversed(origins):
        path.insert(0, int(origin[path[0]]))
    every_band = list(range(len(bands)))
    halves, evidence = options[every_band, path], evidence[every_band, path]
    along = 0.0
    for half, period, excess in zip(halves, periods, beyond_chance(bands, evidence), strict=True):
        half[2] = along + _wrapped(half[2] - along, period)
        along = float(half[2]) if excess > 0 else along
    return halves, evidence


def _wrapped(values: Tensor, period: Tensor) -> Tensor:
    return values - (values / period).round() * period


def beyond_chance(bands: list[Band], evidence: Tensor) -> Tensor:
    return (evidence - evidence.new_tensor([band.chance for band in bands])).clamp(min=0)


def per_line(bands: list[Band], halves: Tensor, evidence: Tensor, lines: int) -> Tensor:
    """(lines, 6): a random walk from zero at the centre that fits the bands as they deserve."""
    line = torch.arange(lines, device=halves.device)
    middles = torch.tensor([band.middle for band in bands], device=halves.device)
    reading = (-(line - middles[:, None]).square() / (2 * 1.5**2)).softmax(1)[:, 1:]
    trusted = reading.T * 100 * beyond_chance(bands, evidence) * (middles > ROUND_LINES / 2)
    steps = torch.eye(lines, device=halves.device).diff(dim=0)[:, 1:]
    solved: Tensor = torch.linalg.solve(trusted @ reading + steps.T @ steps, trusted @ halves)
    return F.pad(solved, [0, 0, 1, 0])
