"""Adds updates in the server's stead: at an edge, or at the site whose turn it is."""

from contextlib import suppress

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.errors import RunError
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.client.redacting import RedactingExecutor
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import AddResponse
from fedscan.federation.payload import UpdateBatch


class Adder(RedactingExecutor):
    """The executor that adds a batch of updates for the server, and never opens one."""

    def answer(
        self, task_name: str, message: Shareable, context: SiteContext, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        study = context.job.study
        if study.topology != "serverless" and context.name not in study.edge_names:
            raise RunError("it was asked to add updates, which is not its part in this study.")
        context.admit_study()
        aggregator = SumAggregator(study.encryption)
        for sites, payload in UpdateBatch.of(message).parts:
            with suppress(RunError):  # One bad update costs only its own site the round.
                aggregator.add_sum(sites, payload)
        total, sites = aggregator.take()
        return AddResponse(added=sites).attach(total.attach())
