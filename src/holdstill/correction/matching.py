"""Find the pose in which a guess at the still volume best explains some measured lines."""

import math

import torch
from torch import Tensor

from holdstill.correction.grid import resize
from holdstill.correction.scene import Scene
from holdstill.physics.fourier import phasor
from holdstill.physics.nufft import PlaneNufft

LARGEST_TURN = 6.0
LARGEST_SHIFT = 9.0
"""Degrees and millimetres that the search covers. Refinement reaches a little further."""
RINGS = 14
PROBE_DEGREES = 0.05


def dot(first: Tensor, second: Tensor) -> Tensor:
    """The real inner product of complex samples along the last axis."""
    return (torch.view_as_real(first) * torch.view_as_real(second)).sum((-2, -1))


def _without(samples: Tensor, direction: Tensor) -> Tensor:
    return (
        samples
        - (dot(samples, direction) / (dot(direction, direction) + 1e-12))[..., None] * direction
    )


class Matcher:
    """Compares lines `first` to `last` of a scene with those of a moved guess.

    Lines are vectors of complex samples, weighted so that every spatial frequency counts alike.
    """

    def __init__(
        self, scene: Scene, guess: Tensor, first: int, last: int, turn: float = LARGEST_TURN + 1
    ) -> None:
        self.scene, self.guess, self.first, self.last = scene, guess, first, last
        self.device = guess.device
        span = first, last
        self.nufft = PlaneNufft(scene.shape, scene.spacing, span, turn, self.device)
        self.table = self.nufft.tabulate(guess)
        inside = scene.passband[..., 0] > 0.5
        self.samples = inside.flatten().nonzero()[:, 0]
        self.across = torch.stack(
            [f[..., 0].expand_as(inside)[inside] for f in scene.frequencies[:2]]
        )
        planes = torch.fft.fft2(torch.fft.rfft(scene.image)[..., first : last + 1].movedim(2, 0))
        measured = planes.flatten(1)[:, self.samples]
        radius = self.across.norm(dim=0)
        ring = torch.nn.functional.one_hot((radius / radius.max() * (RINGS - 0.01)).long()).float()
        power = measured.abs().square() @ (ring / ring.sum(0).clamp(min=1)) @ ring.T
        self.weights: Tensor = (power + 1e-4 * power.mean(1, keepdim=True) + 1e-12).rsqrt()
        self.weights /= math.sqrt(len(self.samples))
        self._measured: Tensor = measured * self.weights

    def measured(self, lines: Tensor) -> Tensor:
        return self._measured[lines - self.first]

    def moved(self, lines: Tensor, poses: Tensor) -> Tensor:
        """The guess's (n,) lines in each of (m, 6) poses, as (m, n, samples)."""
        every_line, every_pose = lines.repeat(len(poses)), poses.repeat_interleave(len(lines), 0)
        spectra = self.nufft.sample(self.table, self.nufft.plan(every_line, every_pose))
        samples = spectra.flatten(1)[:, self.samples].reshape(len(poses), len(lines), -1)
        return samples * self.weights[lines - self.first]

    def refine(
        self, lines: Tensor, pose: Tensor, partner: Tensor | None, iterations: int = 4
    ) -> tuple[Tensor, float]:
        """Gauss-Newton on one pose, beside the (n, samples) lines of a fixed `partner` pose.

        Each line has its own gains. Returns the pose and the share of the lines' energy it adds.
        """
        probes = torch.eye(6, device=self.device)[2:] * PROBE_DEGREES
        probes[0] = 0
        along = self.scene.frequencies[2][lines, None].expand(-1, len(self.samples))
        slopes = (
            -2j * math.pi * torch.cat([self.across[:, None].expand(2, *along.shape), along[None]])
        )

        def unexplained(samples: Tensor) -> Tensor:
            return samples if partner is None else _without(samples, partner)

        measured = unexplained(self.measured(lines))
        best_pose, best_fit, free = pose, -1.0, self.scene.freedom
        for _ in range(iterations + 1):
            moved = self.moved(lines, pose + probes)
            model = unexplained(moved[0])
            size = dot(model, model) + 1e-12
            gain = (dot(model, measured) / size).clamp(min=0)[:, None]
            fit = float((gain[:, 0].square() * size).mean())
            if fit < best_fit * 1.0005:
                break
            best_pose, best_fit = pose, fit
            jacobian = gain * torch.cat([slopes * moved[0], (moved[1:] - moved[0]) / PROBE_DEGREES])
            columns = free @ torch.view_as_real(_without(unexplained(jacobian), model)).flatten(1)
            residual = torch.view_as_real(measured - gain * model).flatten()
            curvature = columns @ columns.T + 1e-5 * free @ free.T
            pose = pose + torch.linalg.solve(curvature, columns @ residual).clamp(-1.5, 1.5) @ free
        return best_pose, best_fit

    def search(self, line: int, partners: Tensor) -> Tensor:
        """For each of (m, 6) poses that one side might have, the best pose of the other."""
        lines = torch.tensor([line], device=self.device)
        starts = zip(self._on_a_grid(line, partners), self.moved(lines, partners), strict=True)
        return torch.stack([self.refine(lines, *start)[0] for start in starts])

    def _on_a_grid(self, line: int, partners: Tensor) -> Tensor:
        """Turns come from a grid, shifts across the line from a DFT, and along it from phase."""
        shape = (*(size // 4 * 2 for size in self.scene.shape[:2]), self.scene.shape[2])
        scene, free = self.scene.resized(shape), self.scene.freedom.sum(0)
        coarse = Matcher(scene, resize(self.guess, scene.shape), line, line)
        lines = torch.tensor([line], device=self.device)
        frequency = float(self.scene.frequencies[2][line])
        tilts, spins = (
            torch.linspace(-1, 1, math.ceil(2 * LARGEST_TURN / step) + 1, device=self.device)
            for step in (0.4 / math.hypot(frequency, 0.09), 3.0)
        )
        turns = (
            torch.unique(torch.cartesian_prod(tilts, tilts, spins) * free[3:], dim=0) * LARGEST_TURN
        )
        poses = torch.cat([torch.zeros_like(turns), turns], 1)
        turned = coarse.moved(lines, poses)[:, 0]
        turned = turned / dot(turned, turned).sqrt()[:, None]
        steps = torch.arange(-LARGEST_SHIFT, LARGEST_SHIFT + 1, 1.5, device=self.device)
        shifts = torch.unique(torch.cartesian_prod(steps, steps) * free[:2], dim=0)
        ramps = phasor(-coarse.across.T @ shifts.T)

        known, measured = coarse.moved(lines, partners)[:, 0], coarse.measured(lines)
        agreement = (_without(measured, known)[:, None] * turned.conj()) @ ramps
        best = agreement.flatten(1).abs().argmax(1)
        found = poses[best // len(shifts)]
        found[:, :2] = shifts[best % len(shifts)]
        peak = agreement.flatten(1).gather(1, best[:, None])[:, 0]
        found[:, 2] = -peak.angle() / (2 * math.pi * frequency)
        return found

    def unwrap(self, lines: Tensor, pose: Tensor, partner: Tensor | None) -> Tensor:
        """One line gives the shift along the phase axis only up to its wavelength; more decide."""
        rest = self.measured(lines) if partner is None else _without(self.measured(lines), partner)
        agreement = (self.moved(lines, pose[None])[0].conj() * rest).sum(1)
        frequency = self.scene.frequencies[2][lines]
        changes = torch.arange(-LARGEST_SHIFT, LARGEST_SHIFT, 0.05, device=self.device)
        fit = (phasor(-changes[:, None] * frequency) * agreement).real.clamp(min=0).square().sum(1)
        change = changes[(fit * (1 - 1e-3 * (pose[2] + changes).square())).argmax()]
        return pose + change * torch.eye(6, device=self.device)[2]
