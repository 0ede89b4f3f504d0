import json
import shutil

import pytest
import torch

from holdstill.errors import HoldstillError
from holdstill.networks.detector import HALF_DAMAGE, true_damage
from holdstill.networks.devices import choose_device
from holdstill.networks.folder import CONFIG, SHIPPED, WEIGHTS, load_model
from holdstill.networks.layers import fold, line_basis, unfold
from holdstill.physics.lines import line_power, weigh


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_the_basis_weighs_lines_as_the_fft_does():
    volume, weights = noise(3, 4, 12), noise(6)
    basis = line_basis(12, volume.device)
    torch.testing.assert_close(
        volume @ basis.T * weights.repeat_interleave(2) @ basis, weigh(volume, weights)
    )


def test_line_powers_add_up_to_the_energy():
    volume = weigh(noise(3, 4, 12), torch.ones(6))
    torch.testing.assert_close(line_power(volume).sum(), volume.square().sum())


def test_cells_fold_and_unfold():
    features = noise(2, 4, 6, 8, 3)
    assert torch.equal(fold(features)[1, 1, 2, 3], features[1, 2:, 4:, 6:].flatten())
    assert torch.equal(unfold(fold(features)), features)


def test_damage_is_a_half_at_its_stated_error():
    clean = noise(1, 8, 16, 16)
    damage = true_damage(clean * (1 + HALF_DAMAGE), clean)
    torch.testing.assert_close(damage, torch.full((1, 8, 8), 0.5), atol=1e-4, rtol=0)


def test_bad_model_folders_name_their_fault(tmp_path):
    with pytest.raises(HoldstillError, match="not a model folder"):
        load_model(tmp_path)
    shutil.copytree(SHIPPED / "default", tmp_path, dirs_exist_ok=True)
    (tmp_path / WEIGHTS).write_bytes((tmp_path / WEIGHTS).read_bytes()[:999])
    with pytest.raises(HoldstillError, match="damaged"):
        load_model(tmp_path)
    (tmp_path / CONFIG).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(HoldstillError, match="format version 99"):
        load_model(tmp_path)


def test_an_absent_device_is_named():
    with pytest.raises(HoldstillError, match="no device 'cuda:99'"):
        choose_device("cuda:99")
