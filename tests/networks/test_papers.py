import pytest
import torch
from torch import nn

from holdstill.correction.baselines import apply
from holdstill.errors import HoldstillError
from holdstill.networks.drcyclegan import Discriminator, DRCycleGAN
from holdstill.networks.features import MAPS_PER_LEVEL, feature_sheet
from holdstill.networks.folder import load_model, save_model
from holdstill.networks.moconet import DILATION, EROSION, MoCoNet, find_body


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def block_in_air():
    volume = torch.zeros(3, 61, 70)
    volume[:, 20:40, 20:50] = 300 + 200 * torch.rand(3, 20, 30)
    return volume


def count(module, kind):
    return sum(isinstance(layer, kind) for layer in module.modules())


def test_moconet_has_the_papers_layers():
    with torch.device("meta"):
        model = MoCoNet()
    assert [level[0].out_channels for level in model.encoder] == [64, 128, 256, 512, 1024]
    assert {count(level, nn.Conv2d) for level in [*model.encoder, *model.decoder]} == {3}
    assert count(model.encoder, nn.Dropout) == 0
    assert [layer.p for layer in model.modules() if isinstance(layer, nn.Dropout)] == [0.2] * 12


def test_moconet_normalises_the_body_and_back_and_zeroes_the_background():
    volume = block_in_air()
    normalisation = MoCoNet(2).normalisation(volume)
    normalised, body = normalisation.apply(volume), normalisation.body.bool()
    assert float(normalised[body].mean()) == pytest.approx(0.5, abs=1e-4)
    assert float(normalised[body].std()) == pytest.approx(1 / 6, abs=1e-3)
    assert not normalised[~body].any()
    torch.testing.assert_close(normalisation.undo(normalised), volume, atol=1e-3, rtol=0)


def test_the_body_mask_closes_holes_and_keeps_a_margin():
    volume = block_in_air()
    volume[:, 26:34, 30:40] = 0
    margin = DILATION - EROSION + 1
    expected = torch.zeros_like(volume)
    expected[:, 20 - margin : 40 + margin, 20 - margin : 50 + margin] = 1
    assert torch.equal(find_body(volume), expected)


@pytest.mark.parametrize("architecture", [MoCoNet, DRCycleGAN])
@pytest.mark.parametrize("axis", ["LR", "AP", "SI"])
def test_an_untrained_residual_network_returns_any_volume_as_it_was(architecture, axis):
    volume = 900 + 100 * torch.rand(17, 22, 9)
    restored = apply(architecture(2, residual=True).eval(), volume, (1, 1, 1), axis)
    torch.testing.assert_close(restored, volume)


@pytest.mark.parametrize(
    "build",
    [lambda: MoCoNet(2), lambda: DRCycleGAN(2), lambda: DRCycleGAN(2, clean_artefacts=True)],
)
def test_a_saved_network_gives_the_same_answer_at_any_intensity_scale(build, tmp_path):
    model, volume = build().eval(), block_in_air()
    save_model(model, tmp_path, {})
    scaled = load_model(tmp_path).restore(volume / 64)
    torch.testing.assert_close(64 * scaled, model.restore(volume), atol=0.01, rtol=1e-4)


@pytest.mark.parametrize("residual", [False, True])
def test_the_six_translations_are_the_supplements(residual):
    model = DRCycleGAN(2, residual)
    for generator in (model.clean_generator, model.corrupting_generator):
        nn.init.normal_(generator[-1].weight, std=0.1)
    corrupted, clean = torch.rand(2, 2, 1, 16, 32)

    def corrupt(content, artefact):
        codes = [model.content_encoder(3 * content - 1), model.artefact_encoder(3 * artefact - 1)]
        return model._generate(model.corrupting_generator, codes, model(content))

    found = model.translate(corrupted, clean)
    corrected, spoiled = model(corrupted), corrupt(clean, corrupted)
    torch.testing.assert_close(
        [found.corrected, found.spoiled, *found.reconstructed.chunk(2), *found.cycled.chunk(2)],
        [
            *(corrected, spoiled),
            *(corrupt(corrupted, corrupted), model(clean)),
            *(corrupt(corrected, spoiled), model(spoiled)),
        ],
    )


def test_the_discriminator_judges_at_three_scales():
    scores = Discriminator(2)(torch.rand(1, 1, 64, 128))
    assert [tuple(scale.shape[2:]) for scale in scores] == [(4, 8), (2, 4), (1, 2)]


def test_the_feature_sheet_has_a_row_for_each_level():
    names, sheet = feature_sheet(MoCoNet(4).eval(), torch.rand(1, 1, 32, 48))
    assert names[3:7] == ["encoder 4", "encoder 5", "decoder 4", "decoder 3"]
    assert sheet.shape == (9 * 48, MAPS_PER_LEVEL * 32)
    assert [float(row.max()) for row in sheet.chunk(9)] == [1] * 9


@pytest.mark.parametrize("name", ["moconet", "drcyclegan"])
def test_asking_for_weights_that_are_not_shipped_says_how_to_make_them(name):
    with pytest.raises(HoldstillError, match=f"holdstill train {name}"):
        load_model(name)
