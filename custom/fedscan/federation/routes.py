"""The way that updates take to their sum: to the server, through edges, or to the site whose turn it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nvflare.apis.shareable import Shareable

from fedscan.aggregation.codec import UpdateSchema
from fedscan.artifacts.checkpoints import Checkpoints
from fedscan.config.study import Study
from fedscan.errors import RunError
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.asking import Answers, Asker, Load
from fedscan.federation.messages import Order, Parcel, Payload

_PARCEL_BYTES = 2**28  # Updates wait on disk and go on in parcels, so memory does not grow with the sites.
_ODD_UPDATE = "its update is damaged, or does not have the shape of the others'."


@dataclass(slots=True)
class Gathered:
    answers: Answers
    sums: dict[str, Payload] = field(default_factory=dict)  # For each site, the one that holds its update.
    bytes_up: int = 0
    bytes_relayed: int = 0
    added_by: list[str] = field(default_factory=list)

    @property
    def total(self) -> Payload:
        return next(iter(self.sums.values()))


class Routes:
    def __init__(self, asker: Asker, study: Study, aggregator: SumAggregator, spool: Path) -> None:
        self._asker, self._study, self._aggregator, self._spool = asker, study, aggregator, Checkpoints(spool)

    def gather(
        self, step: str, order: Order, sites: Sequence[str], quorum: int, given: Payload | Mapping[str, Payload] | None
    ) -> Gathered:
        """Asks for updates, and has them added. Only the server adds tallies, since it alone could not open them."""
        is_direct = self._study.topology == "star" or step == "tally"
        gathered = Gathered(Answers())

        def receive(site: str, result: Shareable) -> None:
            payload = Payload.due_in(result, encrypted=self._study.encryption)
            if is_direct:
                self._aggregator.add_sum([site], payload)
            else:
                self._spool.save(order.sites.index(site), payload.tensors(), payload.layout.model_dump_json())
            gathered.bytes_up += payload.size

        gathered.answers = answers = self._asker.ask(step, order, sites, quorum=quorum, payload=given, receive=receive)
        if not is_direct:
            self._relay(step, order, gathered)
        if not gathered.sums:
            total, contributors = self._aggregator.take()
            gathered.sums = dict.fromkeys(contributors, total)
        for site in set(answers.replies) - set(gathered.sums):
            del answers.replies[site]
            answers.absent[site] = _ODD_UPDATE
        answers.require(quorum, f"Round {order.round}")
        return gathered

    def fetch(
        self, step: str, order: Order, sender: str, given: Load, *, is_needed: bool
    ) -> tuple[Answers, Payload | None]:
        """Asks one participant for weights that are passed on whole."""
        sent: list[Payload] = []
        answers = self._asker.ask(
            step,
            order,
            [sender],
            quorum=int(is_needed),
            payload=given,
            receive=lambda _, result: sent.append(Payload.due_in(result, encrypted=self._study.encryption)),
        )
        return answers, sent[0] if sent else None

    def _relay(self, step: str, order: Order, gathered: Gathered) -> None:
        study, senders = self._study, list(gathered.answers.replies)
        groups = study.edges_of(order.sites) or {order.sites[(order.round - 1) % len(order.sites)]: senders}
        adders = list(groups) if study.topology == "edges" else senders
        is_for_cloud = study.topology == "edges" and (step != "train" or order.leg == study.legs)
        for first, members in groups.items():
            if present := [site for site in members if site in senders]:
                in_turn = [adder for adder in adders if adder >= first] + [adder for adder in adders if adder < first]
                added, total = self._have_added(present, in_turn, order, gathered)
                if is_for_cloud:
                    self._aggregator.add_sum(added, total)
                else:
                    gathered.sums |= dict.fromkeys(added, total)
        self._spool.keep_only(())

    def _have_added(
        self, sites: list[str], adders: list[str], order: Order, gathered: Gathered
    ) -> tuple[list[str], Payload]:
        parts: list[tuple[list[str], Payload]] = []
        for site in sites:
            number = order.sites.index(site)
            layout = UpdateSchema.model_validate_json(self._spool.note(number) or "")
            parts.append(([site], Payload.from_tensors(self._spool.tensors(number), layout, self._study.encryption)))
            if site == sites[-1] or (len(parts) > 1 and Parcel(parts).size > _PARCEL_BYTES):
                parts = [self._send(Parcel(parts), adders, order, gathered)]
        return parts[0]

    def _send(self, parcel: Parcel, adders: list[str], order: Order, gathered: Gathered) -> tuple[list[str], Payload]:
        """If an adder has died or refuses, the next takes its turn."""
        failures = Answers()
        while adders:
            answers, total = self.fetch("add", order, adder := adders[0], parcel, is_needed=False)
            if total:
                gathered.bytes_relayed += parcel.size + total.size
                gathered.added_by += [adder] * (adder not in gathered.added_by)
                return answers.replies[adder].added, total
            failures.absent |= answers.absent
            adders.pop(0)
        reasons = "".join(f"\n{adder}: {reason}" for adder, reason in failures.absent.items())
        raise RunError(f"No participant could add the updates of round {order.round}.{reasons}")
