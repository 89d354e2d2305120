"""NVFlare's simulator as a process of its own: `python -m fedscan.federation.simulator RUN`.

Unlike in the stock command, sites fork from one process that has already imported PyTorch, and wait in one queue.
A site that dies is reported to the controller. And when its standard input closes, it ends with all its children.
"""

import importlib
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
from setproctitle import setproctitle

from fedscan import registry
from fedscan.artifacts.results import RESULTS_FILE, Results
from fedscan.errors import FedscanError
from fedscan.federation.export import write_starting_weights
from fedscan.federation.job import APP, Job
from fedscan.federation.place import RESTARTS
from fedscan.federation.simulation import JOB_FOLDER, WORKSPACE_FOLDER

_WORKER = "nvflare.private.fed.app.simulator.simulator_worker"
_PRELOADED = [
    _WORKER,
    "fedscan.federation.executor",
    "fedscan.federation.site",
    "fedscan.report.page",
    "monai",
]
_BYTES_A_SITE, _COPIES_OF_WEIGHTS = 2**28, 25
# CUDA does not survive a fork.
_PROCESSES: Any = multiprocessing.get_context("spawn" if Path("/dev/nvidiactl").exists() else "forkserver")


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
    multiprocessing.set_forkserver_preload([*_PRELOADED, *extras, f"fedscan.tasks.{job.study.task}", model])
    starter = _PROCESSES.Process(target=_prepare_start, args=(job, run))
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
        Results(run=job.run, study=job.study, status="failed", problem=str(error)).write(run / RESULTS_FILE)
        sys.exit(1)


def _simulate(job: Job, run: Path) -> None:
    from nvflare.private.fed.app.simulator import simulator_runner

    sites = job.participants
    weights = sum(file.stat().st_size for file in (run / JOB_FOLDER / APP).glob("config/*.safetensors"))
    needed = _BYTES_A_SITE + _COPIES_OF_WEIGHTS * weights // (3 if job.study.model.frozen else 1)
    at_once = max(1, min(len(sites), psutil.virtual_memory().available // needed))
    simulator = simulator_runner.SimulatorRunner(
        str(run / JOB_FOLDER), str(run / WORKSPACE_FOLDER), ",".join(sites), threads=at_once, max_clients=len(sites)
    )
    deaths = dict.fromkeys(sites, 0)

    class WatchfulRunner(simulator_runner.SimulatorClientRunner):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._waiting, self._turn = deque(self.federated_clients), threading.local()

        def get_next_run_client(self, gpu: object) -> Any:
            """When sites take turns, NVFlare's own can give one site to two threads, which then cut each other off."""
            if self._waiting:
                self._turn.client = self._waiting.popleft()
            return self._turn.client

        def do_one_task(self, client: Any, *args: Any, **kwargs: Any) -> Any:
            has_stopped, *rest = super().do_one_task(client, *args, **kwargs)
            server = simulator.server.server_runner
            if not has_stopped or server.status == "done":
                if self._turn.client is not client:
                    self._waiting.append(client)
                return has_stopped, *rest
            if self._turn.client is not client:  # It died as its turn ended.
                self._waiting.appendleft(self._turn.client)
                self._turn.client = client
            with simulator.server.engine.new_context() as fl_ctx:
                server.handle_dead_job(client.client_name, fl_ctx)
            deaths[client.client_name] += 1
            if job.study.can_lose_a_site and deaths[client.client_name] <= RESTARTS:
                return False, client, None  # As a hospital's service manager would, start it again.
            while server.status != "done":  # If every thread returned, the simulator would abort the controller.
                time.sleep(0.2)
            return True, None, None

    simulator_runner.SimulatorClientRunner = WatchfulRunner
    simulator_runner.subprocess = SimpleNamespace(Popen=_ForkedWorker, TimeoutExpired=subprocess.TimeoutExpired)
    simulator.simulator_run_main()


class _ForkedWorker:
    """As much of Popen as the simulator uses."""

    def __init__(self, command: list[str], **_: object) -> None:
        self._process = _PROCESSES.Process(target=_work, args=(command,))
        self._process.start()
        self.terminate = self.kill = self._process.kill

    @property
    def returncode(self) -> int | None:
        return self.poll()

    def poll(self) -> int | None:
        code: int | None = self._process.exitcode
        return code

    def wait(self, timeout: float) -> None:
        self._process.join(timeout)


def _work(command: list[str]) -> None:
    os.setsid()
    setproctitle(" ".join(command))  # So that `ps` tells the sites apart.
    sys.argv = command[command.index(_WORKER) :]
    worker = importlib.import_module(_WORKER)
    worker.main(worker.parse_arguments())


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
