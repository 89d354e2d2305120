"""Whole runs and rounds, through NVFlare's simulator."""

import datetime
import re
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.bare_loop import bare_round
from benchmarks.measure import Places, Rows, fedscan, phantom_sites, row, simulate
from fedscan.artifacts.results import RESULTS_FILE, Results

_HOSPITALS = {"busi": "BUSI", "breast": "BrEaST", "uclm": "BUS-UCLM"}
_ROUNDS = 10


def beside_peer(places: Places) -> Rows:
    """The same network, cases, size and batch. Each round validates once and trains one epoch."""
    scratch = places.scratch
    manifests = {name: scratch / "manifests" / f"{name}.csv" for name in _HOSPITALS}
    for name, folder in _HOSPITALS.items():
        fedscan("check", places.data / folder, "--manifest", manifests[name])
    peer_whole, peer_round = _stock(places.peer, scratch / "manifests", scratch / "peer", _ROUNDS, 128)
    (study := scratch / "study.yaml").write_text(f"dataset: d\nmodel: {{name: unet-resnet18}}\nrounds: {_ROUNDS}")
    ours = simulate(study, manifests, scratch / "auto").seconds
    bare = bare_round(list(manifests.values()))
    in_fp32 = simulate(study, manifests, scratch / "fp32", "precision=fp32").seconds
    stock = "the stock job, unencrypted"
    yield row(f"{_ROUNDS} encrypted rounds of `unet-resnet18`, start to finish", ours, peer_whole, stock, "2×")
    yield row("The same with bf16 off", in_fp32, peer_whole, stock)
    yield row("One of those rounds", median_round(scratch / "auto"), peer_round, stock)
    yield row("One of those rounds", median_round(scratch / "auto"), bare, "a bare PyTorch loop", "0.77×")


def tiny_round(places: Places) -> Rows:
    settings = ("model.width=2", "image_size=32", "epochs=1", "rounds=20", "baselines=false")
    simulate("demo", phantom_sites(places.scratch, 3, patients=4), places.scratch / "run", *settings)
    _, stock = _stock(Path(__file__).with_name("stock_tiny"), places.scratch / "stock")
    ours = median_round(places.scratch / "run")
    yield row("An encrypted round with a tiny model", ours, stock, "the stock Lightning recipe", "5×")


def frozen_backbone(places: Places) -> Rows:
    """Augmentation makes the same study run its backbone every epoch. That would take long, so it runs one epoch."""
    study, sites = "mammography-transfer-learning", {name: places.data / data for name, data in _HOSPITALS.items()}
    labels = "labels=[normal,benign,malignant]"
    cached = simulate(study, sites, places.scratch / "cached", labels).seconds
    whole = Results.read(places.scratch / "cached" / RESULTS_FILE).study
    one_epoch = ("augmentation=any-way-up", "balance=none", "rounds=1", "edge_rounds=1", "epochs=1")
    simulate(study, sites, places.scratch / "uncached", labels, *one_epoch)
    epochs = whole.rounds * whole.edge_rounds * whole.epochs
    each = Results.read(places.scratch / "uncached" / RESULTS_FILE).rounds[0].seconds
    what = f"{epochs} times one epoch through the backbone"
    yield row("The frozen-backbone study at three hospitals, start to finish", cached, epochs * each, what, "5×")


def median_round(run: Path) -> float:
    """Of the rounds after the first."""
    return statistics.median(entry.seconds for entry in Results.read(run / RESULTS_FILE).rounds[1:])


def _stock(folder: Path, *arguments: object) -> tuple[float, float]:
    """Seconds in all, and for a usual round."""
    start = time.perf_counter()
    command = [sys.executable, "-B", "job.py", *map(str, arguments)]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    whole = time.perf_counter() - start
    stamps = re.findall(r"(\d{4}-\S+ [\d:,]+).*Aggregated 3/3", log.stdout + log.stderr)
    ends = [datetime.datetime.fromisoformat(stamp) for stamp in stamps]
    return whole, statistics.median((end - begin).total_seconds() for begin, end in pairwise(ends))
