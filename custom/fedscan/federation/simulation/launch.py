"""Starts the simulator on a run's job, follows its progress, and leaves no process behind."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedscan.artifacts.results import RESULTS_FILE, Results
from fedscan.errors import RunError
from fedscan.federation.job import Job

JOB_FOLDER, WORKSPACE_FOLDER, LOG_FILE = "job", "workspace", "simulator.log"
_LOOK_SECONDS = 0.1
# The server copies each sum several times. These make glibc reuse that memory, from one arena so that it stays flat.
_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def run_simulator(job: Job, run: Path, on_progress: Callable[[Results], None]) -> Results:
    path = run / RESULTS_FILE
    command = [sys.executable, "-P", "-m", "fedscan.federation.simulation.process", str(run)]
    seen = _version_of(path)
    # In a session of its own, Ctrl-C reaches only us. Leaving this block closes its input, which ends it.
    with (
        (run / LOG_FILE).open("ab") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
            env=_MALLOC | dict(os.environ),
        ) as simulator,
    ):
        try:
            assert simulator.stdin
            pickle.dump(job, simulator.stdin)
            simulator.stdin.flush()
            while True:
                with suppress(subprocess.TimeoutExpired):
                    simulator.wait(_LOOK_SECONDS)
                has_ended = simulator.poll() is not None
                if (version := _version_of(path)) != seen:
                    seen, results = version, Results.read(path)
                    on_progress(results)
                    if results.status == "finished":
                        return results
                    if results.status == "failed":
                        raise RunError(results.problem)
                if has_ended:
                    raise RunError(f"The simulator stopped early. {run / LOG_FILE} may say why; --resume goes on.")
        finally:
            simulator.communicate()  # Popen's own exit does not wait after Ctrl-C.


def _version_of(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns
    return None
