"""An executor whose failures say nothing about patients."""

import datetime
import traceback
from abc import abstractmethod

from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.errors import FedscanError, RunError, StudyError
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import refusal

PROBLEMS_FILE = "problems.log"


class RedactingExecutor(Executor):
    """An executor that keeps its errors at the site. NVFlare would log them where the admin console can ask."""

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        if shareable.get_return_code() != ReturnCode.OK:
            return shareable  # A filter's refusal.
        context = SiteContext.of(fl_ctx)
        try:
            return self.answer(task_name, shareable, context, fl_ctx, abort_signal)
        except Exception as error:
            log = context.log_folder / PROBLEMS_FILE
            is_explained = isinstance(error, FedscanError)
            with log.open("a", encoding="utf-8") as file:
                print(timestamp(), f"{task_name}:", error if is_explained else traceback.format_exc(), file=file)
            if isinstance(error, RunError | StudyError) or (is_explained and context.is_simulated):
                return refusal(str(error))
            if context.is_simulated:
                return refusal(f"it crashed with {type(error).__name__}: {error}. The details are in {log}.")
            what = "it has a problem with its data or its site file" if is_explained else "it crashed"
            return refusal(f"{what}. The details stay at the site, in fedscan/{PROBLEMS_FILE}.")

    @abstractmethod
    def answer(
        self, task_name: str, message: Shareable, context: SiteContext, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable: ...


def timestamp() -> str:
    return datetime.datetime.now().astimezone().isoformat(timespec="seconds")
