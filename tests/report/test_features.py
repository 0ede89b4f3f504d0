import pytest
from PIL import Image
from support.scans import phantom, save_nifti

from holdstill.errors import HoldstillError
from holdstill.networks.folder import save_model
from holdstill.networks.moconet import MoCoNet
from holdstill.report.features import export_features


def test_feature_maps_are_written_once_and_only_for_moconet(tmp_path):
    scan, picture = save_nifti(tmp_path / "scan.nii", phantom((30, 40, 6))), tmp_path / "maps.png"
    with pytest.raises(HoldstillError, match="need a moconet"):
        export_features(scan, picture, model="default")
    save_model(MoCoNet(2), tmp_path / "model", {})
    export_features(scan, picture, model=tmp_path / "model")
    with Image.open(picture) as image:
        assert image.height / image.width == pytest.approx(9 * 48 / (8 * 32), rel=0.01)
    with pytest.raises(HoldstillError, match="exists already"):
        export_features(scan, picture, model=tmp_path / "model")
