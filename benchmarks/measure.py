"""Timing, and the rows of the table."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil


def row(work: str, ours: float, beside: float | None = None, what: str = "", unit: str = "s") -> str:
    comparison = f"{beside:.3g} {unit}, {what} | {beside / ours:.1f}×" if beside else " | "
    return f"| {work} | {ours:.3g} {unit} | {comparison} |"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The quickest of the repeats."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def fedscan(*arguments: object) -> tuple[float, float]:
    """Runs the command. Gives its seconds, and the most gigabytes that any one of its processes held."""
    start, peak = time.perf_counter(), 0
    command = [Path(sys.executable).with_name("fedscan"), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
                root = psutil.Process(process.pid)
                peak = max(peak, *(member.memory_info().rss for member in (root, *root.children(recursive=True))))
                process.wait(0.25)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, peak / 1e9
