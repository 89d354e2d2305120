"""Runs a study's steps at a site, under that site's policy."""

import json
from typing import TYPE_CHECKING

from nvflare.apis.dxo import DXO, DataKind, MetaKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.aggregation.codec import EncodingParams, peaks
from fedscan.artifacts.weights import Weights
from fedscan.config.study import Study
from fedscan.errors import RunError
from fedscan.federation.filters import BATCH_NORM_NAMES, RECEIVED, TERMS, WAS_DECRYPTED, Received
from fedscan.federation.keys import stored_key
from fedscan.federation.messages import Order, dxo_of
from fedscan.federation.outbox import LoggingExecutor
from fedscan.federation.place import Place
from fedscan.federation.protocol import SOLO_STEPS, Due, fewest_at_edge, purpose_of, steps_of, sum_due
from fedscan.files import write_atomically

if TYPE_CHECKING:
    from fedscan.federation.site.bench import Bench


class StudyExecutor(LoggingExecutor):
    def __init__(self) -> None:
        super().__init__()
        self._bench: Bench | None = None
        self._abort_signal = Signal()

    def answer(self, step: str, message: Shareable, place: Place, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        order = Order.of(message)
        place = place.at(order.stage)
        study = place.stage.study
        quorum = _admit(step, order, place)
        received = _check_received(fl_ctx, study, sum_due(step, order, study, place.name, quorum))
        self._abort_signal, order.contributors = abort_signal, len(received.contributors) if received else 0

        from fedscan.federation.site import STEPS  # Brings in PyTorch, which a refused job need not wait for.

        bench, dxo = self._bench_at(place), dxo_of(message)
        reply, weights = STEPS[step](bench, order, dxo.data if dxo and received else {})
        if weights is None:
            return reply.attach()
        terms, weight = _terms(step, order, bench, weights, received)
        fl_ctx.set_prop(TERMS, terms, private=True, sticky=False)
        meta = {MetaKey.NUM_STEPS_CURRENT_ROUND: weight, BATCH_NORM_NAMES: bench.task.batch_norm_names()}
        return reply.attach(DXO(DataKind.WEIGHTS, weights, meta).to_shareable())

    def _bench_at(self, place: Place) -> "Bench":
        from fedscan.federation.site.bench import Bench

        if self._bench is None or self._bench.place.stage_name != place.stage_name:
            self._bench = None  # Two networks need not fit in memory at once.
            self._bench = Bench(place, lambda: self._abort_signal.triggered)
        return self._bench


def _admit(step: str, order: Order, place: Place) -> int:
    """Applies the site's policy, and gives the fewest sites that a sum may hold."""
    whole, study, policy = place.job.study, place.stage.study, place.policy
    if step not in ({"join"} if place.job.preflight else steps_of(place.stage)):
        raise RunError("it was asked for a step that is not part of this study.")
    place.admit_study()
    place.dataset(place.name)  # Refuses a dataset that is not on offer.
    if whole.shows_own_model or step in SOLO_STEPS:
        policy.admit_showing_own_model()
    # After joining, the signed key says who is in the run, and the server's word is not needed.
    members = stored_key(place).sites if study.encryption and (step != "join" or order.stage) else order.sites
    quorum = study.quorum_of(len(members))
    if step in ("join", "train", "average_norms", "tally"):
        # A sum need not hide an update that the site shows anyway.
        policy.admit_sums_of(len(members) if whole.shows_own_model else quorum)
        is_alone_at_edge = [place.name] in study.edges_of(order.sites).values()
        if study.legs > 1 and not (whole.shows_own_model or is_alone_at_edge):
            policy.admit_sums_of(fewest_at_edge(study, order.sites, place.name, quorum))
    return quorum


def _check_received(fl_ctx: FLContext, study: Study, due: Due | None) -> Received | None:
    if due is None:
        return None
    received: Received | None = fl_ctx.get_prop(RECEIVED)
    if study.encryption and not fl_ctx.get_prop(WAS_DECRYPTED):
        raise RunError("it was sent clear weights, or none, where encrypted ones were due.")
    if not received or received.purpose != due.purpose:
        raise RunError(f"it was not sent the sum that was due ({due.purpose}).")
    if (count := len(received.contributors)) < due.contributors:
        raise RunError(f"it was sent a sum of {count} sites, and the study requires {due.contributors}.")
    return received


def _terms(
    step: str, order: Order, bench: "Bench", weights: Weights, received: Received | None
) -> tuple[EncodingParams, int]:
    """With the site's weight in the sum."""
    study, purpose = bench.study, purpose_of(step, order, bench.study)
    if step in SOLO_STEPS:
        return EncodingParams(purpose=purpose, sites=[bench.place.name], weight_unit=1, last_peaks=peaks(weights)), 1
    if step == "tally":
        return EncodingParams(purpose=purpose, sites=order.sites, weight_unit=len(order.sites), last_peaks={}), 1
    # Edges' sums must add up in the cloud, so the last cloud average sets the scales for a whole round.
    noted = bench.place.state / "scales.json"
    if order.leg > 1:
        last_peaks = json.loads(noted.read_bytes())
    else:
        last_peaks = bench.task.scales_after(received.peaks if received else peaks(bench.starting_weights()))
        if study.legs > 1:
            write_atomically(noted, json.dumps(last_peaks))
    terms = EncodingParams(purpose=purpose, sites=order.sites, weight_unit=order.weight_unit, last_peaks=last_peaks)
    return terms, study.weight_of(bench.training_cases)
