"""What the controllers need that NVFlare does not promise to keep. The end-to-end tests cover each."""

import threading
from typing import Any

from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.private.defs import SpecialTaskName, TaskConstant

_LONGEST_HOLD_SECONDS = 4  # Under the 5 s that a site waits by default.
_MOST_HELD = 32  # Half of NVFlare's threads, which must also take in results.


def is_simulated(fl_ctx: FLContext) -> bool:
    """As NVFlare says. Nothing in a job can set it."""
    is_simulated_server = type(fl_ctx.get_engine()).__name__ == "SimulatorServerEngine"
    return is_simulated_server or bool(fl_ctx.get_prop(FLContextKey.SIMULATE_MODE))


def reported_dead(controller: Controller) -> set[str]:
    """Sites whose job process is gone. One that is heard from again leaves the list."""
    return set(controller.communicator._dead_clients)


def keep_pytorch_out(controller: Controller) -> None:
    """To tidy up tensors that we never send, NVFlare would import it as a job ends, and double the server's memory."""
    controller.communicator._cleanup_inflight_tensor_downloads = lambda _: None


class TaskBell:
    """Holds a site's request for work until there is some, in place of the site asking again and again."""

    def __init__(self, fl_ctx: FLContext) -> None:
        self._rung = threading.Event()
        self._seats = threading.Semaphore(_MOST_HELD)
        self._runner = fl_ctx.get_prop(FLContextKey.RUNNER)
        self._answer = self._runner.process_task_request
        self._runner.process_task_request = self._answer_when_ready

    def ring(self) -> None:
        rung, self._rung = self._rung, threading.Event()
        rung.set()

    def remove(self) -> None:
        self._runner.process_task_request = self._answer
        self.ring()

    def _answer_when_ready(self, client: Any, fl_ctx: FLContext) -> Any:
        rung = self._rung
        answer = self._answer(client, fl_ctx)
        if answer[0] != SpecialTaskName.TRY_AGAIN or self._runner.current_wf is None:
            return answer
        if not self._seats.acquire(blocking=False):
            answer[2].set_header(TaskConstant.WAIT_TIME, 1.0)
            return answer
        rung.wait(_LONGEST_HOLD_SECONDS)
        self._seats.release()
        return self._answer(client, fl_ctx)


def recognise_restarted_sites(fl_ctx: FLContext) -> None:
    """A job learns its sites' tokens once, at its start. This makes it ask again when it meets a new one."""
    engine, job_id = fl_ctx.get_engine(), fl_ctx.get_job_id()

    class Clients(dict[str, Any]):
        def get(self, token: str, default: Any = None) -> Any:
            if token not in self and token in (latest := engine._retrieve_clients_data(job_id) or {}):
                engine.client_manager.set_clients(Clients(latest))
                return latest[token]
            return super().get(token, default)

    if not is_simulated(fl_ctx):
        engine.client_manager.set_clients(Clients(engine.client_manager.clients))
