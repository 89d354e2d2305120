"""Lets only a few sites upload at once, since NVFlare holds each update whole in the server's memory as it arrives.

Downloads need no turns: all the sites are sent pieces of the same bytes.
"""

import threading
import time

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedscan.federation.payload import Payload

AT_ONCE = 4
_TOPIC, _SIZE, _MUST_WAIT = "fedscan_turn", "size", "must_wait"
_SMALL_BYTES = 2**20  # An update below this takes no turn.
_ASK_AGAIN_SECONDS, _ANSWER_SECONDS = 0.5, 10.0
_LEAST_TURN_SECONDS, _SLOWEST_BYTES_A_SECOND = 10, 2**20  # So a site that dies in its turn does not keep it.


class Turnstile(FLComponent):
    """The server's limit on uploads at once."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._ends: dict[str, float] = {}

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            fl_ctx.get_engine().register_aux_message_handler(_TOPIC, self._answer)
        elif event_type == EventType.AFTER_PROCESS_SUBMISSION:
            self.end_turn(fl_ctx.get_peer_context().get_identity_name())

    def admits(self, site: str, size: int) -> bool:
        with self._lock:
            now = time.monotonic()
            for late in [holder for holder, end in self._ends.items() if end < now]:
                self.logger.warning(f"The turn of {late} ran out before its update came.")
                del self._ends[late]
            if site not in self._ends and len(self._ends) < AT_ONCE:
                self.logger.info(f"It is the turn of {site} to upload.")
                self._ends[site] = now + _LEAST_TURN_SECONDS + size / _SLOWEST_BYTES_A_SECOND
            return site in self._ends

    def end_turn(self, site: str) -> None:
        with self._lock:
            self._ends.pop(site, None)

    def _answer(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        return Shareable({_MUST_WAIT: not self.admits(fl_ctx.get_peer_context().get_identity_name(), request[_SIZE])})


class WaitForTurn(FLComponent):
    """A site's side of the limit. It tells the server only its update's size, and with no answer sends it anyway."""

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type != EventType.AFTER_TASK_RESULT_FILTER:
            return
        payload = Payload.of(fl_ctx.get_prop(FLContextKey.TASK_RESULT))
        size = payload.size if payload else 0
        while size >= _SMALL_BYTES and not fl_ctx.get_run_abort_signal().triggered and _must_wait(size, fl_ctx):
            time.sleep(_ASK_AGAIN_SECONDS)


def _must_wait(size: int, fl_ctx: FLContext) -> bool:
    answers = fl_ctx.get_engine().send_aux_request(
        ["server"], _TOPIC, Shareable({_SIZE: size}), _ANSWER_SECONDS, fl_ctx, optional=True
    )
    return any(answer.get(_MUST_WAIT) for answer in answers.values())
