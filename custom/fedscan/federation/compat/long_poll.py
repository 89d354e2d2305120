"""Long polling, in place of NVFlare's handler of requests for work."""

import threading
from typing import Any

from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.private.defs import SpecialTaskName, TaskConstant

_LONGEST_HOLD_SECONDS = 4  # Under the 5 s that a site waits by default.
_MOST_HELD = 32  # Half of NVFlare's threads, which must also take in results.


class LongPoll:
    """A long poll: it holds a site's request for work until there is some, so the site need not keep asking."""

    def __init__(self, fl_ctx: FLContext) -> None:
        self._has_work = threading.Event()
        self._seats = threading.Semaphore(_MOST_HELD)
        self._runner = fl_ctx.get_prop(FLContextKey.RUNNER)
        self._answer = self._runner.process_task_request
        self._runner.process_task_request = self._answer_when_ready

    def notify(self) -> None:
        has_work, self._has_work = self._has_work, threading.Event()
        has_work.set()

    def remove(self) -> None:
        self._runner.process_task_request = self._answer
        self.notify()

    def _answer_when_ready(self, client: Any, fl_ctx: FLContext) -> Any:
        has_work = self._has_work
        answer = self._answer(client, fl_ctx)
        if answer[0] != SpecialTaskName.TRY_AGAIN or self._runner.current_wf is None:
            return answer
        if not self._seats.acquire(blocking=False):
            answer[2].set_header(TaskConstant.WAIT_TIME, 1.0)
            return answer
        has_work.wait(_LONGEST_HOLD_SECONDS)
        self._seats.release()
        return self._answer(client, fl_ctx)
