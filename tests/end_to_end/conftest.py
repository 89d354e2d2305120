import pytest

from tests.end_to_end.tools import run, simulation


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory, tiny_study, hospitals):
    """Encrypted FedAvg with baselines, in a folder with a space in its name."""
    out = tmp_path_factory.mktemp("runs") / "plain run"
    run("fedscan", *simulation(tiny_study, hospitals, out), "--baselines")
    return out


@pytest.fixture(scope="session")
def fedbn_run(tmp_path_factory, tiny_study, hospitals):
    out = tmp_path_factory.mktemp("runs") / "fedbn"
    run("fedscan", *simulation(tiny_study, hospitals, out, "strategy=fedbn"))
    return out
