import json

import pytest
import torch
from safetensors.torch import save_file

from holdstill.networks.assessment_features import compute_texture
from holdstill.networks.folder import CONFIG, WEIGHTS, get_learned_networks, load_model
from holdstill.networks.layers import line_basis
from holdstill.networks.line_attention import (
    LineAttention,
    count_windows,
    round_up_readout_size,
)
from holdstill.networks.model import DefaultModel
from holdstill.networks.predictor import Task
from holdstill.networks.restorer import Restorer


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def test_every_padded_readout_size_divides_into_its_windows():
    for size in range(1, 700):
        padded = round_up_readout_size(size)
        assert size <= padded <= size + 4 * count_windows(size)
        assert padded % (4 * count_windows(padded)) == 0


@torch.no_grad()
def test_line_attention_keeps_a_feature_in_its_line_and_window():
    attention, features = LineAttention(4), torch.zeros(1, 2, 32, 16, 4)
    features[:, :, :16] = (2 * torch.pi * 3 * torch.arange(16) / 16).cos()[:, None]
    attention.encode.weight.view(2, 16, 4)[:, :4] = 0  # the channels with a ramp
    update = attention(features, line_basis(32, features.device), torch.zeros(()))[0] - features
    powers = torch.fft.rfft(update, dim=3).abs().square().sum((0, 1, 2, 4))
    assert powers[3] > 0.9999 * powers.sum()
    assert not update[:, :, 16:].any()


@torch.no_grad()
def test_a_new_restorer_computes_what_its_predictor_does():
    restorer, volume = Restorer(6), torch.rand(2, 4, 8, 32)
    output = restorer(volume)
    expected = restorer.predictor(
        volume, output.line_logits.sigmoid(), torch.full((2,), Task.CLEAN)
    )
    torch.testing.assert_close(volume + output.artefact_correction, expected)
    assert not output.noise_correction.any()


def test_texture_separates_ringing_along_the_phase_axis_from_ringing_across_it():
    ringing = (0.5 + 0.05 * (torch.pi * torch.arange(32) / 2).sin()).expand(1, 4, 32, 32)
    along, across = (compute_texture(slab).mean((0, 1, 2)) for slab in (ringing, ringing.mT))
    assert along[6] > along[7] + 1
    torch.testing.assert_close(along[[6, 7]], across[[7, 6]])


def test_a_version_1_model_keeps_its_networks_and_borrows_the_shipped_ones(tmp_path):
    settings = {"detector_width": 2, "predictor_width": 3}
    weights = DefaultModel(**settings).state_dict()
    save_file(weights, tmp_path / WEIGHTS)
    config = {"format_version": 1, "method": "default", "settings": settings, "training": {}}
    (tmp_path / CONFIG).write_text(json.dumps(config))
    model, shipped = load_model(tmp_path), load_model()
    torch.testing.assert_close(model.state_dict(), weights)
    for borrowed, expected in zip(
        get_learned_networks(model), (shipped.assessor, shipped.restorer), strict=True
    ):
        torch.testing.assert_close(borrowed.state_dict(), expected.state_dict())
