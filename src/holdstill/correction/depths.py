"""Find the depths of breath at which a guess at the still trunk best explains some lines."""

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.scene import Scene
from holdstill.physics.deformation import Layers, select
from holdstill.physics.fourier import phasor

MOST_BINS = 40
GAIN_STIFFNESS = 0.3
"""How firmly the layers' gains are held together, as a share of a layer's energy."""
CENTRAL_LINES = 20
"""Movement shows less in these, and the guess is less reliable."""
SOFTENING = 0.3, 0.12
"""Taken from the guess's finest detail across the lines, at the centre and further out. Two depths
blur that detail, so a guess that is too sure of it would find them everywhere."""
TRAVEL_COST, SWITCH_COST = 0.003, 0.003
"""In the log of a line's unexplained energy: for each millimetre, and for any change."""
HELD_SIDE = 5.0
"""Changes cost this much more on one side of k-space, which was read while the breath was held."""


class LayerMatch:
    """The inner products between some lines of a scene and those of each layer of a guess.

    They are summed within bins of frequency, in which a shift is one change of phase.
    """

    def __init__(self, scene: Scene, guess: Tensor, lines: range, layers: Layers) -> None:
        places = layers.continued(scene.shape, scene.spacing)
        volumes = torch.cat([scene.image[None], guess * layers.weights(scene.shape[layers.axis])])
        planes = torch.fft.rfft(select(volumes, places))[..., lines].movedim(3, 0)
        spectra = torch.fft.fftshift(torch.fft.fft2(planes), (2, 3))
        # Fine detail is weighted up, fully along the readout and partly across the slices.
        power = spectra[:, :1].abs().square()
        slices, readout = power.mean(3, keepdim=True), power.mean(2)
        readout = F.avg_pool1d(readout, 9, 1, 4, count_include_pad=False)[:, :, None]
        spectra *= (readout + 0.01 * readout.mean(3, keepdim=True) + 1e-12).rsqrt()
        spectra *= (slices + 1e-12) ** -0.25
        spectra /= torch.linalg.vector_norm(spectra[:, :1], dim=(2, 3), keepdim=True) + 1e-12

        sizes = spectra.shape[2:]
        widths = [-(-n // MOST_BINS) if axis in places else n for axis, n in enumerate(sizes)]
        spectra = F.pad(spectra, [0, -sizes[1] % widths[1], 0, -sizes[0] % widths[0]])
        bins = spectra.unfold(2, widths[0], widths[0]).unfold(3, widths[1], widths[1])
        samples = bins.flatten(4).flatten(2, 3).transpose(1, 2)  # (lines, bins, 1 + layers, n)
        products = samples.conj() @ samples.mT
        self.agreement, self.overlap = products[..., 1:, 0], products[..., 1:, 1:]
        across = (
            ((torch.arange(count, device=guess.device) + 0.5) * width - 0.5 - n // 2) / (n * step)
            for count, width, n, step in zip(
                bins.shape[2:4], widths, sizes, scene.spacing[:2], strict=True
            )
        )
        grid = torch.cartesian_prod(scene.frequencies[2][lines], *across)
        self.frequencies = grid.roll(-1, 1).view(len(lines), -1, 3)
        fineness = (2 * self.frequencies * grid.new_tensor(scene.spacing))[..., :2].norm(dim=-1)
        softening = SOFTENING[0] * (1 - grid.new_tensor(lines) / CENTRAL_LINES)
        self.trust = 1 - softening.clamp(min=SOFTENING[1])[:, None] * fineness

    def costs(self, layers: Layers, levels: Tensor, count: int) -> Tensor:
        """(count, levels, levels): the log of what each pair of depths leaves of the first lines.

        The guess draws the wall too far inwards, which a march would add up. So each layer may
        have a complex gain of its own, and the mean depth rests on the sliding alone.
        """
        cycles = self.frequencies[:count, None] @ layers.shifts.T
        # (lines, levels, bins, layers)
        ramps = phasor(levels[:, None, None] * cycles) * self.trust[:count, None, :, None]
        agreement = (ramps.conj() * self.agreement[:count, None]).sum(2)
        agreement = agreement[:, :, None] + agreement[:, None]
        overlap = torch.einsum("kmbi,kbij,knbj->kmnij", ramps.conj(), self.overlap[:count], ramps)
        alone = overlap.diagonal(dim1=1, dim2=2).movedim(-1, 1)
        overlap = alone[:, :, None] + alone[:, None] + overlap + overlap.transpose(1, 2)
        total = agreement.sum(-1).real.clamp(min=0)
        gain = total / (overlap.sum((-2, -1)).real + 1e-12)
        rest = agreement - gain[..., None] * overlap.sum(-1)
        diagonal = overlap.diagonal(dim1=-2, dim2=-1)
        diagonal += GAIN_STIFFNESS * diagonal.mean(-1, keepdim=True) + 1e-12
        explained = gain * total + (rest.conj() * torch.linalg.solve(overlap, rest)).sum(-1).real
        costs: Tensor = (1 - explained).clamp(min=1e-3).log()
        return costs


def likeliest_path(costs: Tensor, levels: Tensor, before: Tensor, first: int) -> Tensor:
    """(lines, 2) depths, by Viterbi's algorithm, one side at a time."""

    grown = min(1.0, first / CENTRAL_LINES)
    held = HELD_SIDE**grown

    def step(change: Tensor) -> Tensor:
        return grown * (TRAVEL_COST * change.abs() + SWITCH_COST * (change != 0))

    steps = step(levels[:, None] - levels)
    total = step(levels - before[0])[:, None] + held * step(levels - before[1]) + costs[0]
    origins = []
    for cost in costs[1:]:
        total, plus = (total[:, None] + steps[..., None]).min(0)
        total, minus = (total[..., None] + held * steps).min(1)
        origins.append((plus, minus))
        total += cost
    path = [divmod(int(total.argmin()), len(levels))]
    for plus, minus in reversed(origins):
        other = int(minus[path[0]])
        path.insert(0, (int(plus[path[0][0], other]), other))
    return levels[torch.tensor(path)]
