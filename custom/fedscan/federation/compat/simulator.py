"""NVFlare's simulator, with its runner of sites and its way of starting them replaced."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from setproctitle import setproctitle

WORKER = "nvflare.private.fed.app.simulator.simulator_worker"
# CUDA does not survive a fork.
PROCESSES: Any = multiprocessing.get_context("spawn" if Path("/dev/nvidiactl").exists() else "forkserver")


def run_forking_simulator(job: Path, workspace: Path, sites: list[str], *, at_once: int, restarts: int) -> None:
    """Sites beyond `at_once` wait in one queue. One that dies is reported, and started again up to `restarts` times."""
    from nvflare.private.fed.app.simulator import simulator_runner

    simulator = simulator_runner.SimulatorRunner(
        str(job), str(workspace), ",".join(sites), threads=at_once, max_clients=len(sites)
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
            if deaths[client.client_name] <= restarts:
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
        self._process = PROCESSES.Process(target=_work, args=(command,))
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
    sys.argv = command[command.index(WORKER) :]
    worker = importlib.import_module(WORKER)
    worker.main(worker.parse_arguments())
