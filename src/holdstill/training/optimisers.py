"""Optimisers whose learning rate is a tensor, so that a recorded CUDA graph follows a schedule."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.optim import Optimizer

ADAM_SHARE = 0.25
"""AdamW's learning rate over Muon's."""
DECAY_SHARE = 0.7


def build(
    kind: type[Optimizer], parameters: Iterable[Tensor], rate: float, **settings: Any
) -> Optimizer:
    weights = list(parameters)
    device = weights[0].device
    if kind is not Muon:
        settings["capturable"] = device.type == "cuda"
    group = {"params": weights, "full_rate": rate}
    return kind([group], lr=torch.tensor(rate, device=device), **settings)  # type: ignore[call-arg]


def muon_with_adam(model: nn.Module, rate: float) -> list[Optimizer]:
    """Muon for the hidden weights; AdamW for the layers that touch the image, and for biases."""
    hidden: list[Tensor] = []
    outer: list[Tensor] = []
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        touches_image = 1 in weight.shape[:2] or not {"stem", "head"}.isdisjoint(name.split("."))
        (outer if weight.ndim < 2 or touches_image else hidden).append(weight)
    return [
        build(Muon, hidden, rate),
        build(torch.optim.AdamW, outer, ADAM_SHARE * rate, fused=True),
    ]


def linear_decay(progress: float) -> float:
    """The share of the learning rate: all of it at first, and none at the end."""
    return min(1.0, (1 - progress) / DECAY_SHARE)


def scale_rate(optimiser: Optimizer, share: float) -> None:
    for group in optimiser.param_groups:
        group["lr"].fill_(share * group["full_rate"])


def parameters_of(optimisers: Iterable[Optimizer]) -> list[Tensor]:
    return [
        weight
        for optimiser in optimisers
        for group in optimiser.param_groups
        for weight in group["params"]
    ]


class Muon(Optimizer):
    """Momentum, with each layer's update made orthogonal (Jordan et al. 2024).

    PyTorch's own takes matrices only, and these networks are mostly convolutions.
    """

    def __init__(self, params: Any, lr: Tensor, momentum: float = 0.95) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike: dict[int, list[Tensor]] = {}
            for weight in group["params"]:
                alike.setdefault(len(weight), []).append(weight)
            for weights in alike.values():
                self._update(weights, group["lr"], group["momentum"])

    def _update(self, weights: list[Tensor], rate: Tensor, momentum: float) -> None:
        """Layers with equally many outputs, as one batch: padding with zeros changes nothing."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["velocity"] for weight in weights]
        gradients = [cast(Tensor, weight.grad) for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        ahead = torch._foreach_lerp(gradients, velocities, momentum)
        matrices = pad_sequence([tensor.flatten(1).T for tensor in ahead], batch_first=True).mT
        for weight, update in zip(weights, orthogonalise(matrices) * rate, strict=True):
            outputs, inputs = len(weight), weight[0].numel()
            gain = max(1, outputs / inputs) ** 0.5
            weight.sub_(update[:, :inputs].reshape(weight.shape), alpha=gain)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of a batch of matrices near 1, by Newton-Schulz iteration."""
    matrices = matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    if matrices.is_cuda:
        matrices = matrices.bfloat16()
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices.float()
