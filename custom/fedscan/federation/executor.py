"""Runs a study's steps at a site, under that site's policy."""

from typing import TYPE_CHECKING

from nvflare.apis.dxo import DXO, DataKind, MetaKey
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedscan.algorithms.fixed_point import Terms, peaks
from fedscan.config.study import Study
from fedscan.errors import RunError
from fedscan.federation.answering import DiscreetExecutor
from fedscan.federation.filters import BATCH_NORM_NAMES, RECEIVED, TERMS, WAS_DECRYPTED, Received
from fedscan.federation.keys import stored_key
from fedscan.federation.messages import Order, Reply, dxo_of
from fedscan.federation.outbox import inspect_and_log
from fedscan.federation.place import Place

if TYPE_CHECKING:
    from fedscan.federation.site import Site

_STEPS = ("join", "train", "validate", "average_norms", "test", "close")
_BASELINE_STEPS = ("train_alone", "share", "score")


class StudyExecutor(DiscreetExecutor):
    def __init__(self) -> None:
        super().__init__()
        self._site: Site | None = None
        self._abort_signal = Signal()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.AFTER_TASK_RESULT_FILTER:
            step, result = fl_ctx.get_prop(FLContextKey.TASK_NAME), fl_ctx.get_prop(FLContextKey.TASK_RESULT)
            inspect_and_log(step, result, Place.of(fl_ctx))

    def answer(self, step: str, message: Shareable, place: Place, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        order, study = Order.of(message), place.job.study
        quorum = _admit(step, order, place)
        received = _check_received(fl_ctx, study, _purpose_due(step, order, study), 1 if step == "score" else quorum)
        self._abort_signal = abort_signal
        site = self._load(place)
        dxo = dxo_of(message)
        answer = getattr(site, step)(order, dxo.data if dxo and received else {})
        reply: Reply = answer.reply
        if answer.weights is None:
            return reply.attach()
        if step == "share":
            terms = Terms(
                purpose=f"baseline {order.model}",
                sites=[place.name],
                weight_unit=site.training_cases,
                last_peaks=peaks(answer.weights),
            )
        else:
            last_peaks = received.peaks if received else peaks(site.starting_weights())
            terms = Terms(
                purpose=f"{step} {order.round}", sites=order.sites, weight_unit=order.weight_unit, last_peaks=last_peaks
            )
        fl_ctx.set_prop(TERMS, terms, private=True, sticky=False)
        meta = {MetaKey.NUM_STEPS_CURRENT_ROUND: site.training_cases, BATCH_NORM_NAMES: site.batch_norm_names}
        return reply.attach(DXO(DataKind.WEIGHTS, answer.weights, meta).to_shareable())

    def _load(self, place: Place) -> "Site":
        from fedscan.federation.site import Site  # Brings in PyTorch, which a refused job need not wait for.

        self._site = self._site or Site(place, lambda: self._abort_signal.triggered)
        return self._site


def _admit(step: str, order: Order, place: Place) -> int:
    """Applies the site's policy, and gives the fewest sites that a sum may hold."""
    study = place.job.study
    steps = ("join",) if place.job.preflight else _STEPS + (_BASELINE_STEPS if study.baselines else ())
    if step not in steps:
        raise RunError("it was asked for a step that is not part of this study.")
    place.policy.admit(study)
    place.dataset(place.name)  # Refuses a dataset that is not on offer.
    # After joining, the signed key says who is in the run, and the server's word is not needed.
    members = stored_key(place).sites if study.encryption and step != "join" else order.sites
    quorum = study.quorum or len(members)
    if step in ("join", "train", "average_norms"):
        place.policy.admit_sums_of(quorum)
    return quorum


def _purpose_due(step: str, order: Order, study: Study) -> str | None:
    """Which sum a step must be given, so that the server cannot pass off another."""
    last_round = f"train {order.round - 1}" if order.round > 1 else None
    kept_round = f"train {order.round}"
    tested = f"average_norms {order.round}" if study.strategy == "fedbn" else kept_round
    baseline = f"baseline {order.model}"
    return {
        "train": last_round,
        "validate": last_round,
        "average_norms": kept_round,
        "test": tested,
        "score": baseline,
    }.get(step)


def _check_received(fl_ctx: FLContext, study: Study, purpose: str | None, quorum: int) -> Received | None:
    if purpose is None:
        return None
    received: Received | None = fl_ctx.get_prop(RECEIVED)
    if study.encryption and not fl_ctx.get_prop(WAS_DECRYPTED):
        raise RunError("it was sent clear weights, or none, where encrypted ones were due.")
    if not received or received.purpose != purpose:
        raise RunError(f"it was not sent the sum that was due ({purpose}).")
    if len(received.contributors) < quorum:
        raise RunError(f"it was sent a sum of {len(received.contributors)} sites, and the study requires {quorum}.")
    return received
