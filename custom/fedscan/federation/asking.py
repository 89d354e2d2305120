"""A controller that puts one task to some sites, and waits only as long as it must."""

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
from fedscan.federation.messages import Order, Parcel, Payload, Reply
from fedscan.federation.nvflare_internals import TaskBell, keep_pytorch_out, recognise_restarted_sites, reported_dead

_START_UP_SECONDS = 45  # On top of the deadline, for a site's process to start.
_WATCH_SECONDS = 0.5  # For aborts, deaths and the deadline. An answer wakes the controller at once.
_WORTH_COLLECTING = 2**23  # In bytes.


@dataclass(slots=True)
class Answers:
    replies: dict[str, Reply] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # With the reason.
    fetched: set[str] = field(default_factory=set)
    bytes_down: int = 0

    def require(self, quorum: int, step: str) -> None:
        if len(self.replies) < quorum:
            reasons = "\n".join(f"Site {site}: {reason}" for site, reason in sorted(self.absent.items()))
            raise RunError(f"{step} needed {quorum} site{'s' * (quorum > 1)}, and could not have them.\n{reasons}")


Load = Payload | Parcel | Mapping[str, Payload] | None  # A mapping gives each site its own.


class Asker(Protocol):
    def connected_sites(self) -> list[str]: ...

    def ask(
        self,
        name: str,
        order: Order,
        sites: Sequence[str],
        *,
        quorum: int,
        payload: Load = None,
        receive: Callable[[str, Shareable], None] | None = None,
        deadlines: int = 1,
    ) -> Answers: ...


class AskingController(Controller):
    """Subclasses write `lead`."""

    deadline_seconds = 3600
    dead_sites_return = True

    def start_controller(self, fl_ctx: FLContext) -> None:
        recognise_restarted_sites(fl_ctx)
        keep_pytorch_out(self)
        self._bell = TaskBell(fl_ctx)
        self._silent: set[str] = set()

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._bell.remove()

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self._abort_signal, self._fl_ctx = abort_signal, fl_ctx
        try:
            self.lead(fl_ctx)
        except FedscanError as error:
            if not abort_signal.triggered:
                self.system_panic(str(error), fl_ctx)

    def lead(self, fl_ctx: FLContext) -> None:
        raise NotImplementedError

    def process_result_of_unknown_task(self, *args: object, **kwargs: object) -> None:
        """An answer that missed its deadline. The site gets the current task next."""

    def connected_sites(self) -> list[str]:
        return sorted({client.name for client in self._engine.get_clients()})

    def ask(
        self,
        name: str,
        order: Order,
        sites: Sequence[str],
        *,
        quorum: int,
        payload: Load = None,
        receive: Callable[[str, Shareable], None] | None = None,
        deadlines: int = 1,
    ) -> Answers:
        """`receive` sees each good answer as it arrives, and may refuse it with a RunError."""
        answers, answered = Answers(), threading.Event()
        loads = {site: payload[site] if isinstance(payload, Mapping) else payload for site in sites}
        sizes = {site: load.size if load else 0 for site, load in loads.items()}

        def on_sent(client_task: ClientTask, fl_ctx: FLContext) -> None:
            answers.fetched.add(client_task.client.name)
            answers.bytes_down += sizes[client_task.client.name]

        def on_result(client_task: ClientTask, fl_ctx: FLContext) -> None:
            site, result = client_task.client.name, client_task.result
            client_task.result = None  # NVFlare would hold every update until the task ends.
            try:
                reply = Reply.of(result)
                if result.get_return_code() != ReturnCode.OK:
                    raise RunError(reply.problem or f"it failed ({result.get_return_code()}). Its own log says why.")
                if receive:
                    receive(site, result)
                answers.replies[site] = reply
            except RunError as error:
                answers.absent[site] = str(error)
            answered.set()

        tasks = []
        for load in {id(load): load for load in loads.values()}.values():
            message = order.attach(load.attach() if load else None)
            tasks.append(task := Task(name, message, after_task_sent_cb=on_sent, result_received_cb=on_result))
            self.broadcast(task, self._fl_ctx, [site for site in sites if loads[site] is load], min_responses=0)
        self._bell.ring()
        seconds = self.deadline_seconds * deadlines + (_START_UP_SECONDS if name == "join" else 0)
        closing_time = time.monotonic() + seconds
        while self._is_worth_waiting(sites, answers, quorum) and time.monotonic() < closing_time:
            answered.wait(_WATCH_SECONDS)
            answered.clear()
        for task in tasks:
            with task.cb_lock:  # Lets an update that is being added finish, and shuts out later ones.
                self.cancel_task(task)
                task.data = None  # A task lies in a reference cycle, which would keep each round's sum for long.
        if any(size > _WORTH_COLLECTING for size in sizes.values()):
            gc.collect()  # So do NVFlare's messages, and Python counts objects, not bytes, in deciding when to look.
        if self._abort_signal.triggered:
            raise RunError("The job was aborted.")
        silent = set(sites) - set(answers.replies) - set(answers.absent)
        self._silent = (self._silent - set(sites)) | silent
        # If a refusal or a death ended the wait, the sites that were still at work are not to blame.
        if len(answers.replies) >= quorum or time.monotonic() >= closing_time:
            answers.absent |= dict.fromkeys(silent, f"it did not answer in time (the deadline is {seconds} s).")
        answers.absent |= dict.fromkeys(silent & reported_dead(self), "its process stopped.")
        answers.require(quorum, f"Round {order.round}" if name == "train" else f"The '{name}' step")
        answers.replies = dict(sorted(answers.replies.items()))
        return answers

    def _is_worth_waiting(self, sites: Sequence[str], answers: Answers, quorum: int) -> bool:
        pending = set(sites) - set(answers.replies) - set(answers.absent)
        dead = reported_dead(self)
        if self._abort_signal.triggered:
            return False
        if len(answers.replies) < quorum:
            return len(answers.replies) + len(pending if self.dead_sites_return else pending - dead) >= quorum
        # A site that was silent last time, and has not even fetched this task, does not hold up the rest.
        return bool(pending - dead - (self._silent - answers.fetched))
