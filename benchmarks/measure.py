"""Timing, made-up data, and the rows of the tables."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import psutil

from fedscan.data.phantoms import SCANNERS, write_phantoms

COMPARISON = ("Work", "Ours", "Beside", "Ratio", "Target")
Rows = Iterator[tuple[str, ...]]


@dataclass(frozen=True)
class Places:
    data: Path
    peer: Path
    scratch: Path


class Usage(NamedTuple):
    seconds: float
    largest_gb: float  # The most that any one process held.
    server_gb: float


def row(
    work: str, ours: float, beside: float = 0, what: str = "", target: str = "", unit: str = "s"
) -> tuple[str, ...]:
    comparison = (f"{beside:.3g} {unit}, {what}", f"{beside / ours:.1f}×") if beside else ("", "")
    return work, f"{ours:.3g} {unit}", *comparison, target


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The quickest of the repeats."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def fedscan(*arguments: object) -> Usage:
    start, largest, server = time.perf_counter(), 0, 0
    command = [Path(sys.executable).with_name("fedscan"), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
                root = psutil.Process(process.pid)
                largest = max(largest, *(each.memory_info().rss for each in (root, *root.children(recursive=True))))
                server = max([server, *(child.memory_info().rss for child in root.children())])
                process.wait(0.5)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return Usage(time.perf_counter() - start, largest / 1e9, server / 1e9)


def simulate(study: Path | str, sites: Mapping[str, Path], out: Path, *settings: str) -> Usage:
    named = (f"--site={name}={data}" for name, data in sites.items())
    return fedscan("simulate", study, "--out", out, *named, *(f"--set={setting}" for setting in settings))


def phantom_sites(folder: Path, sites: int, patients: int, shape: tuple[int, int] = (128, 128)) -> dict[str, Path]:
    scanner = replace(next(iter(SCANNERS.values())), patients=patients, shape=shape)
    named = {f"site-{number}": folder / f"site-{number}" for number in range(sites)}
    for seed, path in enumerate(named.values()):
        write_phantoms(path, scanner, seed)
    return named
