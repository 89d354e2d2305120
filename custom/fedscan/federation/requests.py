"""A short job that carries an encrypted prediction request to one site, and its answer back."""

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.artifacts.requests import Request, RequestAnswer
from fedscan.errors import RunError
from fedscan.federation.asking import AskingController
from fedscan.federation.job import ERRAND_FILE, Errand
from fedscan.federation.messages import ANSWER, Order, Reply
from fedscan.federation.outbox import LoggingExecutor
from fedscan.federation.place import Place
from fedscan.files import write_atomically


class RequestCarrier(AskingController):
    def lead(self, fl_ctx: FLContext) -> None:
        place = Place.of(fl_ctx)

        def keep(site: str, result: Shareable) -> None:
            write_atomically(place.results / RequestAnswer.FILE, result.get(ANSWER, b""))

        self.ask("answer_request", Order(), [Errand.read(place.app / ERRAND_FILE).site], quorum=1, receive=keep)


class RequestAnswerer(LoggingExecutor):
    def answer(self, step: str, message: Shareable, place: Place, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        name = Errand.read(place.app / ERRAND_FILE).model
        if name not in place.site_file.models:
            raise RunError(f"it offers no model named '{name}'. Ask the site to add it under 'models' in its file.")

        from fedscan.predict.requests import answer_request

        answer = answer_request(place.site_file.models[name], Request.at(place.app / "config" / Request.FILE))
        return Reply().attach(Shareable({ANSWER: answer.model_dump_json().encode()}))
