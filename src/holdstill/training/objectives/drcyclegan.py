"""DR-CycleGAN's objective: adversarial, reconstruction, cycle and column-sum losses."""

from functools import cached_property, partial

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer

from holdstill.networks.drcyclegan import Discriminator, DRCycleGAN
from holdstill.networks.model import Model
from holdstill.networks.slicewise import SIZE_STEP
from holdstill.results import AXES
from holdstill.training import optimisers
from holdstill.training.objectives.base import (
    Data,
    Descend,
    Objective,
    Validation,
    validate_slices,
    warm_up,
)
from holdstill.training.options import SMALLEST_CROP, Options
from holdstill.training.slices import Slicer
from holdstill.training.stream import Stream

LOSS_WEIGHTS = {
    "adversarial": 1,
    "reconstruction": 10,
    "cycle": 10,
    "column sum": 0.5,
    "pairs": 100,
}
HALVING_STEPS = 10_000
POOLED_SLICES = 4096
BREATH_SEVERITY = 4.0
"""Of the simulated breath-hold failure that validates: the diaphragm travels up to 16 mm."""
PAIRS_REUSE = 32
ROUNDING = 0.03
"""A residual network starts by changing nothing, at the very tip of every L1 loss, and would be
held there. So for it the tips are rounded over this distance."""


def column_sum_loss(images: Tensor, translated: Tensor, rounding: float = 0.0) -> Tensor:
    """Motion spreads signal along the phase axis, so it leaves the sums along that axis alone."""

    def profile(batch: Tensor) -> Tensor:
        sums = batch.sum(-1)
        return sums / sums.amax(-1, keepdim=True).clamp(min=1)  # the floor is for empty crops

    gaps = F.smooth_l1_loss(profile(translated), profile(images), reduction="none", beta=rounding)
    return gaps.sum(-1).mean()


def least_squares(scores: list[Tensor], target: Tensor | float) -> Tensor:
    """The adversarial loss, averaged over a discriminator's scales."""
    return torch.stack([(scale - target).square().mean() for scale in scores]).mean()


class DRCycleGANObjective(Objective):
    architecture = DRCycleGAN
    model: DRCycleGAN

    def __init__(self, options: Options, data: Data, device: torch.device) -> None:
        super().__init__(options, data, device)
        model = self.initial_model(
            width=self.recipe.width,
            residual=options.residual,
            clean_artefacts=options.clean_artefacts,
        )
        assert isinstance(model, DRCycleGAN)
        self.model = model
        self._critics = nn.ModuleList(Discriminator(model.settings["width"]) for _ in range(2))
        self.networks = nn.ModuleDict({"model": model, "critics": self._critics})
        self.networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._translating, self._judging = map(self._optimisers_for, (model, self._critics))
        self.optimisers = self._translating + self._judging
        # Crops keep the whole phase axis of every scan, or the column sums would not hold.
        lines = max(
            SMALLEST_CROP["drcyclegan"],
            *(s.voxels.shape[AXES.index(s.phase_axes[0])] for s in data.clean + data.corrupted),
        )
        self._slicer = Slicer((self.recipe.crop, lines + -lines % SIZE_STEP), device)
        self._make_pairs = partial(
            self._slicer.pairs,
            model=model,
            motion="breath",
            severity=BREATH_SEVERITY,
            axis=data.clean[0].phase_axes[0],
        )

    def start(self, rng: Generator) -> None:
        stream = partial(Stream, rng=rng, capacity=POOLED_SLICES)
        self._streams = [
            stream(scans, self._slicer.alone, reuse=self.recipe.reuse)
            for scans in (self.data.corrupted, self.data.clean)
        ]
        if self.options.simulated_pairs:
            self._streams.append(stream(self.data.clean, self._make_pairs, reuse=PAIRS_REUSE))

    def draw(self, progress: float) -> list[Tensor]:
        """From each stream, (critic steps, batch, channels, readout, phase)."""
        shape = self.options.critic_steps, self.recipe.batch
        for stream in self._streams:
            stream.advance()
        return [
            torch.unflatten(stream.draw(shape[0] * shape[1]), 0, shape) for stream in self._streams
        ]

    def step(self, batch: list[Tensor], descend: Descend) -> dict[str, Tensor]:
        *extra, (corrupted, clean) = zip(batch[0], batch[1], strict=True)
        for real in extra:
            with torch.no_grad():
                corrected, _, _, spoiled = self.model.exchange(*real, reconstruct=False)
            self._train_critics(real, (spoiled, corrected), descend)

        translations = self.model.translate(corrupted, clean)
        fakes = translations.spoiled, translations.corrected
        critic_loss = self._train_critics((corrupted, clean), fakes, descend)
        both = torch.cat([corrupted, clean])
        rounding = ROUNDING if self.model.residual else 0.0
        losses = {
            "adversarial": torch.stack(
                [
                    least_squares(judge(fake), 1.0)
                    for judge, fake in zip(self._critics, fakes, strict=True)
                ]
            ).sum(),
            # The supplement adds the two domains' means.
            "reconstruction": 2 * F.smooth_l1_loss(translations.reconstructed, both, beta=rounding),
            "cycle": 2 * F.smooth_l1_loss(translations.cycled, both, beta=rounding),
        }
        if self.options.sum_loss:
            losses["column sum"] = column_sum_loss(both, torch.cat(fakes[::-1]), rounding)
        if self.options.simulated_pairs:
            pairs = batch[2][0]
            losses["pairs"] = F.l1_loss(self.model(pairs[:, :1].contiguous()), pairs[:, 1:2])
        total = torch.stack([LOSS_WEIGHTS[name] * loss for name, loss in losses.items()]).sum()
        descend(total, self._translating)
        return {**losses, "discriminators": critic_loss}

    def rate(self, step: int, progress: float) -> float:
        if self.options.muon:
            return warm_up(step) * optimisers.linear_decay(progress)
        return warm_up(step) / (1 << step // HALVING_STEPS)

    def validate(self, model: Model) -> Validation:
        return validate_slices(model, self._cases)

    def _optimisers_for(self, network: nn.Module) -> list[Optimizer]:
        rate = self.recipe.learning_rate
        if self.options.muon:
            return optimisers.muon_with_adam(network, rate)
        settings = {"betas": (0.0, 0.9), "weight_decay": 1e-4, "fused": True}
        return [optimisers.build(torch.optim.Adam, network.parameters(), rate, **settings)]

    def _train_critics(
        self, reals: tuple[Tensor, Tensor], fakes: tuple[Tensor, Tensor], descend: Descend
    ) -> Tensor:
        """Pairs are (corrupted, clean): a discriminator sees translations into its own domain."""
        losses = []
        for judge, real, fake in zip(self._critics, reals, fakes, strict=True):
            is_real = torch.arange(2 * len(real), device=real.device) < len(real)
            scores = judge(torch.cat([real, fake.detach()]))
            losses.append(2 * least_squares(scores, is_real.float().view(-1, 1, 1, 1)))
        loss = torch.stack(losses).sum()
        descend(loss, self._judging)
        return loss

    @cached_property
    def _cases(self) -> list[Tensor]:
        return self.held_out_cases(self._make_pairs)
