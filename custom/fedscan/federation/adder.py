"""Adds updates in the server's place: at an edge, or at the site whose turn it is. It never opens one."""

from contextlib import suppress

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.errors import RunError
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.answering import DiscreetExecutor
from fedscan.federation.messages import Parcel, Reply
from fedscan.federation.place import Place


class Adder(DiscreetExecutor):
    def answer(self, step: str, message: Shareable, place: Place, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        study = place.job.study
        if study.topology != "serverless" and place.name not in study.edge_names:
            raise RunError("it was asked to add updates, which is not its part in this study.")
        place.admit_study()
        aggregator = SumAggregator(study.encryption)
        for sites, payload in Parcel.of(message).parts:
            with suppress(RunError):  # One bad update costs only its own site the round.
                aggregator.add_sum(sites, payload)
        total, sites = aggregator.take()
        return Reply(added=sites).attach(total.attach())
