"""What the controllers need of NVFlare's communicator, tasks and client list."""

from typing import Any

from nvflare.apis.controller_spec import Task
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller

from fedscan.federation.compat.mode import is_simulated


def reported_dead(controller: Controller) -> set[str]:
    """Sites whose job process is gone. One that is heard from again leaves the list."""
    return set(controller.communicator._dead_clients)


def keep_pytorch_out(controller: Controller) -> None:
    """To tidy up tensors that we never send, NVFlare would import it as a job ends, and double the server's memory."""
    controller.communicator._cleanup_inflight_tensor_downloads = lambda _: None


def close_task(controller: Controller, task: Task) -> None:
    with task.cb_lock:  # Lets an update that is being added finish, and shuts out later ones.
        controller.cancel_task(task)
        task.data = None  # A task lies in a reference cycle, which would keep each round's sum for long.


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
