import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from holdstill.errors import HoldstillError
from holdstill.metrics.fidelity import percentage_error
from holdstill.metrics.interpolation import sample_spline, spline_coefficients
from holdstill.metrics.registration import register


def blobs(shape, affine):
    """One analytic object, sampled on any grid."""
    points = np.moveaxis(np.indices(shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    random = np.random.default_rng(0)
    centres, widths = random.uniform(-22, 22, (40, 3)), random.uniform(3, 6, 40)
    values = sum(
        np.exp(-0.5 * ((points - centre) ** 2).sum(-1) / width**2)
        for centre, width in zip(centres, widths, strict=True)
    )
    return torch.tensor(values, dtype=torch.float32)


def centred(shape, spacing):
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -np.multiply(shape, spacing) / 2
    return affine


def test_the_spline_is_scipys_and_passes_through_the_voxels():
    generator = torch.Generator().manual_seed(0)
    volume = torch.rand(20, 22, 24, generator=generator)
    coefficients = spline_coefficients(volume)
    positions = 7 + 5 * torch.rand(50, 3, generator=generator)
    expected = map_coordinates(volume.numpy(), positions.T.numpy())
    np.testing.assert_allclose(sample_spline(coefficients, positions), expected, atol=1e-4)
    voxels = torch.ones_like(volume).nonzero().float()
    torch.testing.assert_close(sample_spline(coefficients, voxels), volume.flatten())


@pytest.mark.parametrize("header_error", [0, 300])
def test_a_rescan_on_another_grid_and_scale_is_brought_back(header_error):
    affine, rescan_affine = centred((40, 40, 40), (2, 2, 2)), centred((50, 36, 22), (-1.7, 2.3, 3))
    movement = np.eye(4)
    movement[:3, :3] = Rotation.from_rotvec([4, -6, 3], degrees=True).as_matrix()
    movement[:3, 3] = [5, -3, 2]
    image = blobs((40, 40, 40), affine)
    rescan = 7 * blobs((50, 36, 22), np.linalg.inv(movement) @ rescan_affine)
    rescan_affine[0, 3] += header_error

    found = register(rescan, rescan_affine, image, affine)

    assert found.rotation == pytest.approx([4, -6, 3], abs=0.15)
    assert percentage_error(image, found.volume) < 1
    assert found.volume[20, 20, 0].isnan(), "the rescan does not reach the lowest slice"


def test_an_unrelated_reference_is_refused():
    affine = centred((40, 40, 40), (4, 4, 4))
    noise = torch.rand(40, 40, 40, generator=torch.Generator().manual_seed(0))
    with pytest.raises(HoldstillError, match="could not be registered"):
        register(noise, affine, blobs((40, 40, 40), affine), affine)
