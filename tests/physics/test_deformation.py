import pytest
import torch
from support.heads import blobs

from holdstill.physics.acquisition import Acquisition
from holdstill.physics.deformation import Deformation, Layers

SHAPE, SPACING = (26, 28, 32), (2.5, 2.0, 2.0)
AXES = pytest.mark.parametrize(("forwards", "upwards"), [(2, 0), (1, 0), (0, 1), (0, 2)])


def breathing(forwards, upwards):
    place, axes = torch.linspace(0, 1, 4)[:, None], torch.eye(3)
    layers = Layers(forwards, -0.6, 1.6, 0.5 * place * axes[forwards] - place * axes[upwards])
    return layers, 4 * torch.linspace(-3, 5, SHAPE[2]).sin()


@AXES
def test_it_is_the_acquisition_summed_over_layers(forwards, upwards):
    (layers, depths), volume = breathing(forwards, upwards), blobs(SHAPE, SPACING)
    expected = sum(
        Acquisition(SHAPE, SPACING, depths[:, None] * torch.cat([shift, shift * 0]))(
            volume * weight
        )
        for shift, weight in zip(layers.shifts, layers.weights(SHAPE[forwards]), strict=True)
    )
    image = Deformation(SHAPE, SPACING, layers, depths)(volume)
    assert (image - expected).norm() < 0.02 * (expected - volume).norm()


@AXES
def test_the_adjoint(forwards, upwards):
    torch.manual_seed(0)
    operator = Deformation(SHAPE, SPACING, *breathing(forwards, upwards))
    volume, image = torch.randn(SHAPE), torch.randn(SHAPE, dtype=torch.complex64)
    forward = (operator(volume) * image.conj()).real.sum()
    assert float(forward) == pytest.approx(
        float((volume * operator.adjoint(image)).sum()), abs=0.01
    )
