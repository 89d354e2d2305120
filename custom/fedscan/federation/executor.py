"""A site's component for a study."""

from typing import TYPE_CHECKING

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.federation.client.admission import admit, check_received, step_named
from fedscan.federation.client.egress_audit import AuditingExecutor
from fedscan.federation.context import SiteContext
from fedscan.federation.payload import dxo_of
from fedscan.federation.steps import Role

if TYPE_CHECKING:
    from fedscan.federation.client.session import SiteSession


class StudyExecutor(AuditingExecutor):
    """The executor that runs a study's steps on a site's data, under that site's policy."""

    def __init__(self) -> None:
        super().__init__()
        self._session: SiteSession | None = None
        self._abort_signal = Signal()

    def answer(
        self, task_name: str, message: Shareable, context: SiteContext, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        step = step_named(task_name, Role.STUDY)
        request = step.request.of(message)
        context = context.at(request.stage)
        member = admit(step, request, context)
        received = check_received(fl_ctx, member.study, step.expects(request, member) if step.expects else None)
        self._abort_signal = abort_signal

        # These bring in PyTorch, which a refused job need not wait for.
        from fedscan.federation.client.encoding import prepare_for_filters
        from fedscan.federation.client.handlers import HANDLERS
        from fedscan.federation.client.session import Aggregate

        session, dxo = self._session_at(context), dxo_of(message)
        aggregate = Aggregate(dxo.data, len(received.contributors)) if dxo and received else Aggregate({}, 0)
        outcome = HANDLERS[step](session, request, aggregate)
        if outcome.weights is None:
            return outcome.response.attach()
        return outcome.response.attach(prepare_for_filters(step, request, session, outcome.weights, received, fl_ctx))

    def _session_at(self, context: SiteContext) -> SiteSession:
        from fedscan.federation.client.session import SiteSession

        if self._session is None or self._session.context.stage_name != context.stage_name:
            self._session = None  # Two networks need not fit in memory at once.
            self._session = SiteSession(context, lambda: self._abort_signal.triggered)
        return self._session
