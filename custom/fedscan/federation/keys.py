"""The components that agree on a run's key. One site makes it, signs it and seals it. The server only relays."""

from collections.abc import Callable
from typing import Any

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.federation import steps
from fedscan.federation.client import run_key
from fedscan.federation.client.admission import step_named
from fedscan.federation.client.redacting import RedactingExecutor
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import Response
from fedscan.federation.server.broadcast import BroadcastingController
from fedscan.federation.server.key_agreement import agree_on_key

KEY_HANDLERS: dict[steps.Step[Any, Any], Callable[[SiteContext, Any], Response]] = {
    steps.SHOW_CERTIFICATE: run_key.show_certificate,
    steps.SEAL_KEY: run_key.seal_key,
    steps.TAKE_KEY: run_key.take_key,
}


class KeyAgreement(BroadcastingController):
    """A controller that only agrees on the key, for someone's own job. Put it before the workflow that trains."""

    def run_workflow(self, fl_ctx: FLContext) -> None:
        sites = self.connected_sites()
        agree_on_key(self, sites, quorum=len(sites))


class KeyKeeper(RedactingExecutor):
    """The executor for a site's part in agreeing on the key."""

    def answer(
        self, task_name: str, message: Shareable, context: SiteContext, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        step = step_named(task_name, steps.Role.KEY_KEEPER)
        return KEY_HANDLERS[step](context, step.request.of(message)).attach()
