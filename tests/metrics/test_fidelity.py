import math

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from holdstill.errors import HoldstillError
from holdstill.metrics.fidelity import percentage_error, psnr, ssim
from holdstill.metrics.filters import gaussian_blur
from holdstill.metrics.scores import score
from holdstill.metrics.sharpness import edge_strength


def texture(shape=(24, 28, 20), seed=0):
    return 1 + torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def test_blur_agrees_with_scipy_away_from_the_border():
    volume = texture()
    expected = gaussian_filter(volume.numpy(), (1.5, 0, 1.0))
    blurred = gaussian_blur(volume, (1.5, 0, 1.0))
    np.testing.assert_allclose(blurred[6:-6, :, 4:-4], expected[6:-6, :, 4:-4], atol=1e-5)


def test_a_known_gain_and_offset_give_their_error_and_psnr():
    reference = torch.full((12, 12, 12), 200.0)
    assert percentage_error(1.05 * reference, reference) == pytest.approx(5, rel=1e-4)
    assert psnr(reference + 2, reference) == pytest.approx(40, rel=1e-4)


def test_an_image_is_perfect_against_itself():
    scores = score(texture(), (1, 1, 1), texture())
    assert (scores.percentage_error, scores.psnr) == (0, math.inf)
    assert scores.ssim == pytest.approx(1)
    assert scores.edge_strength == scores.reference_edge_strength


def test_ssim_is_wangs_formula():
    reference, image = texture().double(), (texture() + 0.5 * texture(seed=1)).double()
    inner = torch.zeros(reference.shape, dtype=torch.bool)
    inner[6:-6, 6:-6, 6:-6] = True
    x, y = image.numpy(), reference.numpy()
    span = np.percentile(y[y >= y.mean()], 99)
    mx, my = gaussian_filter(x, 1.5), gaussian_filter(y, 1.5)
    vx, vy = gaussian_filter(x * x, 1.5) - mx**2, gaussian_filter(y * y, 1.5) - my**2
    cov = gaussian_filter(x * y, 1.5) - mx * my
    c1, c2 = (0.01 * span) ** 2, (0.03 * span) ** 2
    local = (2 * mx * my + c1) * (2 * cov + c2) / ((mx**2 + my**2 + c1) * (vx + vy + c2))
    assert ssim(image, reference, inner) == pytest.approx(local[inner.numpy()].mean(), abs=1e-4)


@pytest.mark.parametrize("metric", [percentage_error, psnr, ssim])
def test_neither_the_intensity_scale_nor_more_air_changes_a_score(metric):
    reference = torch.nn.functional.pad(texture(), [10] * 6)
    image = reference * (0.85 + 0.1 * texture(reference.shape, seed=1))
    padded = [1000 * torch.nn.functional.pad(volume, [12] * 6) for volume in (image, reference)]
    assert metric(*padded) == pytest.approx(metric(image, reference), rel=1e-3)


def test_voxels_that_are_not_finite_are_left_out():
    image, reference = texture(), texture()
    image[3:6], reference[:, 9] = torch.nan, torch.inf
    scores = score(image, (1, 1, 1), reference)
    assert (scores.percentage_error, scores.ssim) == (0, pytest.approx(1))
    assert math.isfinite(scores.edge_strength)


def test_other_grids_and_empty_images_are_refused():
    with pytest.raises(HoldstillError, match="register them first"):
        percentage_error(texture((8, 8, 8)), texture())
    with pytest.raises(HoldstillError, match="no signal"):
        score(torch.zeros(8, 8, 8), (1, 1, 1))


def test_edge_strength_of_a_ramp_is_its_slope_over_its_mean():
    ramp = (90 + torch.arange(21.0))[:, None, None].expand(21, 8, 8)
    assert edge_strength(ramp, (0.5, 0.5, 0.5)) == pytest.approx(2)


def test_blur_lowers_edge_strength_but_steps_between_thick_slices_do_not_count():
    volume = texture()
    blurred = gaussian_blur(volume, (1, 1, 1))
    assert edge_strength(blurred, (1, 1, 1)) < 0.5 * edge_strength(volume, (1, 1, 1))
    steps = (1 + torch.arange(8.0) % 3).expand(8, 8, 8)
    assert edge_strength(steps, (1, 1, 5)) == 0 < edge_strength(steps, (1, 1, 1))
