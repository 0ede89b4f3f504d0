import pytest
from support.heads import head

from holdstill.networks.folder import load_model


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def still():
    """(64, 96, 64) voxels of 2 mm."""
    return head()
