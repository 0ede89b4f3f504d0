"""Step 3: find the still volume that, acquired in the poses found, has the measured magnitude."""

from typing import Protocol

import torch
from torch import Tensor

from holdstill.physics.chunks import chunks

EDGE_PRIOR = 6e-4
EDGE_SOFTNESS = 0.02
"""Total variation fills in what a line's two poses cancel. Both are shares of bright tissue."""


class Operator(Protocol):
    """A real still volume in, the complex image of it moving out."""

    def __call__(self, volume: Tensor, /) -> Tensor: ...

    def adjoint(self, image: Tensor) -> Tensor: ...


def magnitude(image: Tensor) -> Tensor:
    return image.real.square().addcmul_(image.imag, image.imag).add_(1e-8).sqrt_()


def invert(
    measured: Tensor, acquisition: Operator, start: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """The still volume and its complex image, by nonlinear conjugate gradients.

    Minimises the squared error of the magnitude, the squares of negative voxels, and the total
    variation. The image is linear in the volume, so each step costs one forward and one adjoint.
    Voxels that are exactly zero were removed by a mask, and say nothing.
    """
    fit = _Fit(measured, acquisition, start)
    direction, last_gradient = torch.zeros_like(start), torch.zeros_like(start)
    last_size = start.new_full((), torch.inf)
    for _ in range(iterations):
        gradient = fit.gradient()
        size = _dot(gradient, gradient)
        turn = (size - _dot(gradient, last_gradient)) / last_size
        direction.mul_(turn.nan_to_num().clamp(min=0)).sub_(gradient)
        fit.advance(direction, _dot(gradient, direction))
        last_gradient, last_size = gradient, size
    return fit.still, fit.image


class _Fit:
    """A still volume, its complex image, and the cost's first two derivatives there."""

    def __init__(self, measured: Tensor, acquisition: Operator, start: Tensor) -> None:
        self.measured, self.acquisition = measured, acquisition
        self.still, self.image = start.clone(), acquisition(start)
        self._parts = chunks(start.shape, start.device)
        self._stiffness = torch.empty_like(start)
        self._inverse_size = torch.empty_like(start)
        """One over the image's magnitude, and zero where nothing was measured."""

    def gradient(self) -> Tensor:
        residual = torch.empty_like(self.image)
        for part in self._parts:
            image, measured = self.image[part], self.measured[part]
            size = magnitude(image)
            inverse = torch.div(measured.sign().abs_(), size, out=self._inverse_size[part])
            torch.mul(image, size.sub_(measured).mul_(inverse), out=residual[part])
        gradient = self.acquisition.adjoint(residual)
        for part in self._parts:
            slopes = _slopes(self.still, part)
            stiffness = _squared_length(slopes).add_(EDGE_SOFTNESS**2).rsqrt_()
            stiffness = torch.mul(stiffness, EDGE_PRIOR, out=self._stiffness[part])
            across, *within = (slope.mul_(stiffness) for slope in slopes)
            pull = self.still[part].clamp(max=0).sub_(across)
            pull[1:] += across[:-1]
            gradient[part.stop % len(gradient)] += across[-1]
            for axis, slope in enumerate(within, 1):
                pull.add_(slope.roll(1, axis)).sub_(slope)
            gradient[part] += pull
        return gradient

    def advance(self, direction: Tensor, slope: Tensor) -> None:
        """To the lowest point along `direction`, in which the last `gradient` has this slope."""
        change, curvature = self.acquisition(direction), slope.new_zeros(())
        for part in self._parts:
            radial = (self.image[part].conj() * change[part]).real * self._inverse_size[part]
            negative = direction[part] * self.still[part].clamp(max=0).sign_()
            curvature += _dot(radial, radial) + _dot(negative, negative)
            curvature += _dot(self._stiffness[part], _squared_length(_slopes(direction, part)))
        step = -slope / curvature.clamp(min=1e-30)
        self.still.addcmul_(direction, step)
        self.image.addcmul_(change, step)


def less_artefact(still: Tensor, image: Tensor) -> Tensor:
    """Minus what motion does to the estimate.

    The estimate is smoother than the scan. Subtracting only its artefact leaves the noise, and all
    else that the model does not explain, as it was measured.
    """
    return still.abs() - magnitude(image)


def _slopes(volume: Tensor, part: slice) -> list[Tensor]:
    """From each voxel of these slices to the next along each axis, round the edges."""
    here = volume[part]
    following = torch.cat([here[1:], volume[part.stop % len(volume)][None]])
    return [ahead.sub_(here) for ahead in (following, here.roll(-1, 1), here.roll(-1, 2))]


def _squared_length(slopes: list[Tensor]) -> Tensor:
    return slopes[0].square().addcmul_(slopes[1], slopes[1]).addcmul_(slopes[2], slopes[2])


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten() @ second.flatten()
