import json

import pytest
import torch
from scipy.stats import gennorm

from holdstill.errors import HoldstillError
from holdstill.metrics.filters import gaussian_blur
from holdstill.metrics.niqe import fit_niqe, load_niqe, niqe, save_niqe, shape_and_sides

STACK = (1, 1, 5)


def tissue(seed):
    noise = torch.randn(96, 96, 12, generator=torch.Generator().manual_seed(seed))
    return 1 + 0.6 * gaussian_blur(noise, (2, 2, 0)) + 0.02 * noise


@pytest.mark.parametrize("shape", [0.7, 1, 2])
def test_the_fit_recovers_a_generalised_gaussian(shape):
    samples = torch.tensor(gennorm.rvs(shape, size=(1, 200_000), random_state=0)).float()
    found, left, right = shape_and_sides(samples)
    assert float(found) == pytest.approx(shape, rel=0.03)
    assert [float(left), float(right)] == pytest.approx([gennorm.std(shape)] * 2, rel=0.03)


def test_ringing_and_blur_score_worse_than_another_clean_scan():
    model = fit_niqe((tissue(seed), STACK) for seed in range(3))
    scan = tissue(9)
    ringing = scan + 0.05 * torch.sin(1.2 * torch.arange(96))[:, None]
    clean = niqe(scan, STACK, model)
    assert niqe(ringing, STACK, model) > 2 * clean
    assert niqe(gaussian_blur(scan, (1, 1, 0)), STACK, model) > 2 * clean
    assert niqe(4000 * scan, STACK, model) == pytest.approx(clean, rel=0.01)


def test_small_slices_get_no_score():
    assert niqe(tissue(0)[:30], STACK, load_niqe()) is None


def test_a_model_survives_saving_and_a_newer_or_damaged_one_is_refused(tmp_path):
    model = fit_niqe([(tissue(0), STACK)])
    save_niqe(model, tmp_path)
    assert niqe(tissue(0), STACK, load_niqe(tmp_path)) == 0
    for content, cause in ({"format_version": 2}, "newer"), ({"format_version": 1}, "not a NIQE"):
        (tmp_path / "niqe.json").write_text(json.dumps(content))
        with pytest.raises(HoldstillError, match=cause):
            load_niqe(tmp_path)
