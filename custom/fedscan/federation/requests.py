"""A short job that carries an encrypted prediction request to one site, and its answer back."""

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.artifacts.requests import Request, RequestAnswer
from fedscan.errors import RunError
from fedscan.federation.client.egress_audit import AuditingExecutor
from fedscan.federation.context import SiteContext
from fedscan.federation.job import ERRAND_FILE, Errand
from fedscan.federation.messages import ANSWER, Response
from fedscan.federation.server.broadcast import BroadcastingController
from fedscan.federation.steps import ANSWER_REQUEST
from fedscan.files import write_atomically


class RequestCarrier(BroadcastingController):
    """The controller that sends the job's request to its site, and stores the answer."""

    def run_workflow(self, fl_ctx: FLContext) -> None:
        context = SiteContext.of(fl_ctx)

        def keep(site: str, result: Shareable) -> None:
            write_atomically(context.paths.results / RequestAnswer.FILE, result.get(ANSWER, b""))

        site = Errand.read(context.app / ERRAND_FILE).site
        self.broadcast_step_and_wait(ANSWER_REQUEST, ANSWER_REQUEST.request(), [site], quorum=1, receive=keep)


class RequestAnswerer(AuditingExecutor):
    """The executor that answers a request with a model that the site offers."""

    def answer(
        self, task_name: str, message: Shareable, context: SiteContext, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        name = Errand.read(context.app / ERRAND_FILE).model
        if name not in context.site_file.models:
            raise RunError(f"it offers no model named '{name}'. Ask the site to add it under 'models' in its file.")

        from fedscan.predict.requests import answer_request

        answer = answer_request(context.site_file.models[name], Request.at(context.app / "config" / Request.FILE))
        return Response().attach(Shareable({ANSWER: answer.model_dump_json().encode()}))
