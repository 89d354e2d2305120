"""Whatever holds pictures, file names or patient ids is private to its user."""

import pytest

from fedscan import api
from fedscan.errors import RunError


def is_private(folder):
    return folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("exists", [True, False])
def test_a_run_is_private_before_any_data_is_dealt_into_it(tiny_study, hospitals, tmp_path, monkeypatch, exists):
    def stop(*_):
        raise RunError("far enough")

    monkeypatch.setattr("fedscan.api.running.run_simulator", stop)
    if exists:
        (tmp_path / "run").mkdir(mode=0o755)
    with pytest.raises(RunError, match="far enough"):
        api.simulate(tiny_study, tmp_path / "run", data=hospitals["a"], sites=2)
    assert is_private(tmp_path / "run") and (tmp_path / "run/dealt/site-1.csv").exists()


def test_a_check_that_makes_a_kits_store_makes_it_private(hospitals, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDSCAN_HOME", str(tmp_path / "kit" / "fedscan"))
    api.check(hospitals["c"])
    assert is_private(tmp_path / "kit" / "fedscan")
