"""Makes a site itself refuse the console's file, log and system commands.

NVFlare checks rights only when the server's message asks it to, so `authorization.json` alone trusts the server.
"""

from nvflare.apis.fl_component import FLComponent
from nvflare.private.admin_defs import Message, error_reply
from nvflare.private.defs import SysCommandTopic, TrainingTopic
from nvflare.private.fed.client.admin import RequestProcessor
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

_NEEDED_TO_RUN_JOBS = {
    TrainingTopic.ABORT,
    TrainingTopic.ABORT_TASK,
    TrainingTopic.CANCEL_RESOURCE,
    TrainingTopic.CHECK_RESOURCE,
    TrainingTopic.CHECK_STATUS,
    TrainingTopic.DEPLOY,
    TrainingTopic.NOTIFY_JOB_STATUS,
    TrainingTopic.RESTART,
    TrainingTopic.SHUTDOWN,
    TrainingTopic.START_JOB,
    SysCommandTopic.REPORT_VERSION,
}


class SiteGuard(FLComponent):
    def __init__(self) -> None:
        super().__init__()
        processors = ClientRequestProcessors.request_processors
        processors[:] = [
            p if set(p.get_topics()) <= _NEEDED_TO_RUN_JOBS else _Refuser(p.get_topics()) for p in processors
        ]


class _Refuser(RequestProcessor):
    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def get_topics(self) -> list[str]:
        return self._topics

    def process(self, req: Message, app_ctx: object) -> Message:
        return error_reply("This site refuses file, log and system commands.")
