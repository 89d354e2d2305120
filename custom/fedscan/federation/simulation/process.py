"""NVFlare's simulator as a process of its own: `python -m fedscan.federation.simulation.process RUN`.

Unlike in the stock command, sites fork from one process that has already imported PyTorch, and wait in one queue.
A site that dies is reported to the controller. And when its standard input closes, it ends with all its children.
"""

import importlib
import multiprocessing
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

from fedscan import registry
from fedscan.artifacts.results import RESULTS_FILE, Results
from fedscan.artifacts.settings import RunSettings
from fedscan.errors import FedscanError
from fedscan.federation.compat.simulator import PROCESSES, WORKER, run_forking_simulator
from fedscan.federation.context import RESTARTS
from fedscan.federation.export import write_starting_weights
from fedscan.federation.job import APP, Job
from fedscan.federation.simulation.launch import JOB_FOLDER, WORKSPACE_FOLDER

_PRELOADED = [
    WORKER,
    "fedscan.federation.executor",
    "fedscan.federation.client.handlers",
    "fedscan.report.page",
]
_BYTES_A_SITE, _COPIES_OF_WEIGHTS = 2**28, 25
_PLANNED_WEIGHT_BYTES = 2**23  # A network that each site builds for itself is not in the job.


def main(run: Path) -> None:
    job = pickle.load(sys.stdin.buffer)  # From our own parent. Unlike the job's file, it has the paths of weights.
    scratch = Path(tempfile.mkdtemp(prefix="fedscan-"))
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    threading.Thread(target=_end_with_parent, args=(scratch,), daemon=True).start()
    try:
        _run(job, run, scratch)
    except Exception:
        traceback.print_exc()
    _end(scratch)


def _run(job: Job, run: Path, scratch: Path) -> None:
    model = registry.model_module(job.study.task, job.study.model.name)
    is_used = {"opacus": job.study.privacy, "imblearn": job.study.balance == "smote"}
    extras = [library for library in is_used if is_used[library]]
    multiprocessing.set_forkserver_preload([*_PRELOADED, *extras, model])
    starter = PROCESSES.Process(target=_prepare_start, args=(job, run))
    threading.Thread(target=importlib.import_module, args=("fedscan.federation.controller",)).start()  # While waiting.
    starter.start()
    starter.join()
    if starter.exitcode == 0:
        (scratch / "run").symlink_to(run)  # NVFlare splits its paths at spaces.
        _simulate(job, scratch / "run")


def _prepare_start(job: Job, run: Path) -> None:
    try:
        write_starting_weights(job, run / JOB_FOLDER)
    except FedscanError as error:
        Results(run=job.run, study=RunSettings.model_validate(job.study), status="failed", problem=str(error)).write(
            run / RESULTS_FILE
        )
        sys.exit(1)


def _simulate(job: Job, run: Path) -> None:
    sites = job.participants
    weights = sum(file.stat().st_size for file in (run / JOB_FOLDER / APP).glob("config/*.safetensors"))
    needed = _BYTES_A_SITE + _COPIES_OF_WEIGHTS * max(weights, _PLANNED_WEIGHT_BYTES) // (
        3 if job.study.model.frozen else 1
    )
    at_once = max(1, min(len(sites), psutil.virtual_memory().available // needed))
    restarts = RESTARTS if job.study.can_lose_a_site else 0
    run_forking_simulator(run / JOB_FOLDER, run / WORKSPACE_FOLDER, sites, at_once=at_once, restarts=restarts)


def _end_with_parent(scratch: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    _end(scratch)


def _end(scratch: Path) -> None:
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    while any(map(_is_alive, children)):
        time.sleep(0.01)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


if __name__ == "__main__":
    main(Path(sys.argv[1]))
