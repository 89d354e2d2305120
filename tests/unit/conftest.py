import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    """So that a test's random tensors do not depend on which tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture
def data(tmp_path):
    """A dataset's folder, with room beside it for what is written about it."""
    return tmp_path / "data"
