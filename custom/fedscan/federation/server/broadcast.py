"""A controller that broadcasts one step to some sites, and waits only as long as it must."""

import gc
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.errors import FedscanError, RunError
from fedscan.federation.compat.controller import close_task, keep_pytorch_out, recognise_restarted_sites, reported_dead
from fedscan.federation.compat.long_poll import LongPoll
from fedscan.federation.messages import Refusal, Request, Response
from fedscan.federation.payload import Payload, UpdateBatch
from fedscan.federation.steps import Step

_START_UP_SECONDS = 45  # On top of the deadline, for a site's process to start.
_WATCH_SECONDS = 0.5  # For aborts, deaths and the deadline. An answer wakes the controller at once.
_WORTH_COLLECTING = 2**23  # In bytes.

Load = Payload | UpdateBatch | Mapping[str, Payload] | None  # A mapping gives each site its own.
Receiver = Callable[[str, Shareable], None]  # Sees each good result as it arrives, and may refuse it with a RunError.


@dataclass(slots=True)
class Responses[R: Response]:
    """What came of one broadcast: each site's response, or why there is none."""

    by_site: dict[str, R] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # With the reason.
    fetched: set[str] = field(default_factory=set)
    bytes_down: int = 0

    def accept(self, site: str, result: Shareable, kind: type[R], receive: Receiver | None) -> None:
        try:
            if (code := result.get_return_code()) != ReturnCode.OK:
                raise RunError(Refusal.of(result).problem or f"it failed ({code}). Its own log says why.")
            response = kind.of(result)
            if receive:
                receive(site, result)
            self.by_site[site] = response
        except RunError as error:
            self.absent[site] = str(error)

    def require(self, quorum: int, title: str) -> None:
        if len(self.by_site) < quorum:
            needed = f"{quorum} sites" if quorum > 1 else f"{quorum} site"
            reasons = "\n".join(f"Site {site}: {reason}" for site, reason in sorted(self.absent.items()))
            raise RunError(f"{title} needed {needed}, and could not have them.\n{reasons}")


class Broadcaster(Protocol):
    """All that a workflow needs of the transport."""

    def connected_sites(self) -> list[str]: ...

    def broadcast_step_and_wait[Q: Request, R: Response](
        self,
        step: Step[Q, R],
        request: Q,
        sites: Sequence[str],
        *,
        quorum: int,
        payload: Load = None,
        receive: Receiver | None = None,
        deadlines: int = 1,
    ) -> Responses[R]: ...


class BroadcastingController(Controller):
    """A controller that is a Broadcaster. Subclasses write `run_workflow`."""

    deadline_seconds = 3600
    dead_sites_return = True

    def start_controller(self, fl_ctx: FLContext) -> None:
        recognise_restarted_sites(fl_ctx)
        keep_pytorch_out(self)
        self._long_poll = LongPoll(fl_ctx)
        self._silent: set[str] = set()

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._long_poll.remove()

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self._abort_signal, self._fl_ctx = abort_signal, fl_ctx
        try:
            self.run_workflow(fl_ctx)
        except FedscanError as error:
            if not abort_signal.triggered:
                self.system_panic(str(error), fl_ctx)

    def run_workflow(self, fl_ctx: FLContext) -> None:
        raise NotImplementedError

    def process_result_of_unknown_task(self, *args: object, **kwargs: object) -> None:
        """An answer that missed its deadline. The site gets the current task next."""

    def connected_sites(self) -> list[str]:
        return sorted({client.name for client in self._engine.get_clients()})

    def broadcast_step_and_wait[Q: Request, R: Response](
        self,
        step: Step[Q, R],
        request: Q,
        sites: Sequence[str],
        *,
        quorum: int,
        payload: Load = None,
        receive: Receiver | None = None,
        deadlines: int = 1,
    ) -> Responses[R]:
        """Unlike NVFlare's `broadcast_and_wait`, it stops waiting once the sites still silent cannot matter."""
        responses: Responses[R] = Responses()
        answered = threading.Event()
        loads = {site: payload[site] if isinstance(payload, Mapping) else payload for site in sites}
        sizes = {site: load.size if load else 0 for site, load in loads.items()}

        def on_sent(client_task: ClientTask, fl_ctx: FLContext) -> None:
            responses.fetched.add(client_task.client.name)
            responses.bytes_down += sizes[client_task.client.name]

        def on_result(client_task: ClientTask, fl_ctx: FLContext) -> None:
            site, result = client_task.client.name, client_task.result
            client_task.result = None  # NVFlare would hold every update until the task ends.
            responses.accept(site, result, step.response, receive)
            answered.set()

        tasks = []
        for load in {id(load): load for load in loads.values()}.values():
            message = request.attach(load.attach() if load else None)
            tasks.append(task := Task(step.name, message, after_task_sent_cb=on_sent, result_received_cb=on_result))
            self.broadcast(task, self._fl_ctx, [site for site in sites if loads[site] is load], min_responses=0)
        self._long_poll.notify()
        seconds = self.deadline_seconds * deadlines + (_START_UP_SECONDS if step.is_first else 0)
        closing_time = time.monotonic() + seconds
        while self._is_worth_waiting(sites, responses, quorum) and time.monotonic() < closing_time:
            answered.wait(_WATCH_SECONDS)
            answered.clear()
        for task in tasks:
            close_task(self, task)
        if any(size > _WORTH_COLLECTING for size in sizes.values()):
            gc.collect()  # So do NVFlare's messages, and Python counts objects, not bytes, in deciding when to look.
        if self._abort_signal.triggered:
            raise RunError("The job was aborted.")
        silent = set(sites) - set(responses.by_site) - set(responses.absent)
        self._silent = (self._silent - set(sites)) | silent
        # If a refusal or a death ended the wait, the sites that were still at work are not to blame.
        if len(responses.by_site) >= quorum or time.monotonic() >= closing_time:
            responses.absent |= dict.fromkeys(silent, f"it did not answer in time (the deadline is {seconds} s).")
        responses.absent |= dict.fromkeys(silent & reported_dead(self), "its process stopped.")
        responses.require(quorum, step.title(request))
        responses.by_site = dict(sorted(responses.by_site.items()))
        return responses

    def _is_worth_waiting[R: Response](self, sites: Sequence[str], responses: Responses[R], quorum: int) -> bool:
        pending = set(sites) - set(responses.by_site) - set(responses.absent)
        dead = reported_dead(self)
        if self._abort_signal.triggered:
            return False
        if len(responses.by_site) < quorum:
            return len(responses.by_site) + len(pending if self.dead_sites_return else pending - dead) >= quorum
        # A site that was silent last time, and has not even fetched this task, does not hold up the rest.
        return bool(pending - dead - (self._silent - responses.fetched))
