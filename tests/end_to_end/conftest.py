import pytest

from fedscan.models import yolov6_n
from fedscan.models._yolov6 import YOLOv6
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


@pytest.fixture
def narrow_yolo(monkeypatch):
    """A sixteenth of the weights, for runs in this process."""
    monkeypatch.setattr(yolov6_n, "build", lambda study, start: YOLOv6(study, start, width=4, box_loss="siou"))


@pytest.fixture
def no_reports(monkeypatch):
    """Sites in this process draw none, which saves a second each."""
    monkeypatch.setattr("fedscan.report.page.write_report", lambda folder: None)
