"""Whole rounds, through NVFlare's simulator."""

import datetime
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from benchmarks.measure import fedscan, row
from fedscan.artifacts.results import RESULTS_FILE, Results
from fedscan.data.phantoms import SCANNERS, write_phantoms

_HOSPITALS = {"busi": "BUSI", "breast": "BrEaST", "uclm": "BUS-UCLM"}
_ROUNDS = 4


def beside_peer(data: Path, peer: Path, scratch: Path) -> Iterator[str]:
    """The same network, cases, size and batch. Each round validates once and trains one epoch."""
    manifests = {name: scratch / "manifests" / f"{name}.csv" for name in _HOSPITALS}
    for name, folder in _HOSPITALS.items():
        fedscan("check", data / folder, "--manifest", manifests[name])
    start = time.perf_counter()
    command = [sys.executable, "job.py", scratch / "manifests", scratch / "peer", str(_ROUNDS), "128"]
    log = subprocess.run(command, cwd=peer, capture_output=True, text=True, check=True)
    peer_whole = time.perf_counter() - start
    stamps = re.findall(r"(\d{4}-\S+ [\d:,]+).*Aggregated 3/3", log.stdout + log.stderr)
    ends = [datetime.datetime.fromisoformat(stamp) for stamp in stamps]
    peer_round = statistics.median((end - begin).total_seconds() for begin, end in pairwise(ends))

    (study := scratch / "study.yaml").write_text(f"dataset: d\nmodel: {{name: unet-resnet18}}\nrounds: {_ROUNDS}")
    for title, setting in (("unencrypted", "encryption=false"), ("encrypted", "encryption=true")):
        whole, a_round = _simulate(study, manifests, scratch / title, setting)
        yield row(f"A round of `unet-resnet18`, {title}", a_round, peer_round, "the stock job, unencrypted")
        yield row(f"{_ROUNDS} rounds from start to finish, {title}", whole, peer_whole, "the stock job, unencrypted")


def overhead(scratch: Path) -> Iterator[str]:
    sites = {name: scratch / name for name in SCANNERS}
    for seed, (name, scanner) in enumerate(SCANNERS.items()):
        write_phantoms(sites[name], replace(scanner, patients=4), seed)
    settings = ("model.width=2", "image_size=32", "epochs=1", "rounds=20", "baselines=false")
    yield row(
        "An encrypted round with a tiny model, training included",
        _simulate("demo", sites, scratch / "run", *settings)[1],
    )


def _simulate(study: Path | str, sites: dict[str, Path], out: Path, *settings: str) -> tuple[float, float]:
    """Seconds in all, and the median of the rounds after the first."""
    options = [
        *(f"--site={name}={data}" for name, data in sites.items()),
        *(f"--set={setting}" for setting in settings),
    ]
    whole, _ = fedscan("simulate", study, "--out", out, *options)
    return whole, statistics.median(entry.seconds for entry in Results.read(out / RESULTS_FILE).rounds[1:])
