import pytest
from support.scans import phantom, save_nifti

from holdstill.training.options import Options

SIZES = {
    "default": {"width": 3, "crop": 32, "batch": 2},
    "predictor": {"width": 3, "crop": 32, "batch": 2},
    "moconet": {"width": 2, "crop": 32, "batch": 2},
    "drcyclegan": {"width": 2, "crop": 64, "batch": 1, "phase_axis": "AP", "critic_steps": 2},
}


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Three made-up people in `clean`, and two others in `corrupted`."""
    root = tmp_path_factory.mktemp("scans")
    for person in range(5):
        path = root / ("clean" if person < 3 else "corrupted") / f"sub-{person}_T1w.nii"
        save_nifti(path, phantom((32, 32, 8), seed=person))
    return root


@pytest.fixture
def tiny(folders, tmp_path):
    """Makes the options of a run that takes a moment."""

    def options(method="moconet", **changes):
        given = {"clean": folders / "clean", "output": tmp_path / "model", "steps": 2}
        if method == "drcyclegan":
            given["corrupted"] = folders / "corrupted"
        return Options(method, device="cpu", **{**given, **SIZES[method], **changes})

    return options
