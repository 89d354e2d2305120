import pytest


@pytest.fixture
def data(tmp_path):
    """A dataset's folder, with room beside it for what is written about it."""
    return tmp_path / "data"
