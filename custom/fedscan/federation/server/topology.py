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
from fedscan.federation.messages import Request, Response, StageRequest, UpdateRequest
from fedscan.federation.payload import Payload, UpdateBatch
from fedscan.federation.server.broadcast import Broadcaster, Load, Responses
from fedscan.federation.steps import ADD, Sends, Step

_BATCH_BYTES = 2**28  # Updates wait on disk and go on in batches, so memory does not grow with the sites.
_ODD_UPDATE = "its update is damaged, or does not have the shape of the others'."


@dataclass(slots=True)
class Gathered[R: Response]:
    """The responses to a step that sends into a sum, with the sums and what they cost."""

    responses: Responses[R]
    sums: dict[str, Payload] = field(default_factory=dict)  # For each site, the one that holds its update.
    bytes_up: int = 0
    bytes_relayed: int = 0
    added_by: list[str] = field(default_factory=list)

    @property
    def total(self) -> Payload:
        return next(iter(self.sums.values()))


class Topology:
    """The router of updates, by the study's topology."""

    def __init__(self, broadcaster: Broadcaster, study: Study, aggregator: SumAggregator, spool: Path) -> None:
        self._broadcaster, self._study, self._aggregator, self._spool = (
            broadcaster,
            study,
            aggregator,
            Checkpoints(spool),
        )

    def gather[Q: Request, R: Response](
        self,
        step: Step[Q, R],
        request: Q,
        sites: Sequence[str],
        quorum: int,
        given: Payload | Mapping[str, Payload] | None,
    ) -> Gathered[R]:
        """Asks for updates, and has them added."""
        assert step.sends_into_sum and isinstance(request, StageRequest)
        is_direct = self._study.topology == "star" or step.sends is Sends.COUNTS
        gathered: Gathered[R] = Gathered(Responses())

        def receive(site: str, result: Shareable) -> None:
            payload = Payload.expected_in(result, encrypted=self._study.encryption)
            if is_direct:
                self._aggregator.add_sum([site], payload)
            else:
                self._spool.save(request.sites.index(site), payload.tensors(), payload.layout.model_dump_json())
            gathered.bytes_up += payload.size

        gathered.responses = responses = self._broadcaster.broadcast_step_and_wait(
            step, request, sites, quorum=quorum, payload=given, receive=receive
        )
        if not is_direct:
            assert isinstance(request, UpdateRequest)
            self._relay(request, gathered)
        if not gathered.sums:
            total, contributors = self._aggregator.take()
            gathered.sums = dict.fromkeys(contributors, total)
        for site in set(responses.by_site) - set(gathered.sums):
            del responses.by_site[site]
            responses.absent[site] = _ODD_UPDATE
        responses.require(quorum, step.title(request))
        return gathered

    def fetch[Q: Request, R: Response](
        self, step: Step[Q, R], request: Q, sender: str, given: Load, *, is_needed: bool
    ) -> tuple[Responses[R], Payload | None]:
        """Asks one participant for weights that are passed on whole."""
        sent: list[Payload] = []
        responses = self._broadcaster.broadcast_step_and_wait(
            step,
            request,
            [sender],
            quorum=int(is_needed),
            payload=given,
            receive=lambda _, result: sent.append(Payload.expected_in(result, encrypted=self._study.encryption)),
        )
        return responses, sent[0] if sent else None

    def _relay[R: Response](self, request: UpdateRequest, gathered: Gathered[R]) -> None:
        study, senders = self._study, list(gathered.responses.by_site)
        groups = study.edges_of(request.sites) or {request.sites[(request.round - 1) % len(request.sites)]: senders}
        adders = list(groups) if study.topology == "edges" else senders
        is_for_cloud = study.topology == "edges" and request.ends_round(study)
        for first, members in groups.items():
            if present := [site for site in members if site in senders]:
                in_turn = [adder for adder in adders if adder >= first] + [adder for adder in adders if adder < first]
                added, total = self._have_added(present, in_turn, request, gathered)
                if is_for_cloud:
                    self._aggregator.add_sum(added, total)
                else:
                    gathered.sums |= dict.fromkeys(added, total)
        self._spool.keep_only(())

    def _have_added[R: Response](
        self, sites: list[str], adders: list[str], request: UpdateRequest, gathered: Gathered[R]
    ) -> tuple[list[str], Payload]:
        parts: list[tuple[list[str], Payload]] = []
        for site in sites:
            number = request.sites.index(site)
            layout = UpdateSchema.model_validate_json(self._spool.note(number) or "")
            parts.append(([site], Payload.from_tensors(self._spool.tensors(number), layout, self._study.encryption)))
            if site == sites[-1] or (len(parts) > 1 and UpdateBatch(parts).size > _BATCH_BYTES):
                parts = [self._send(UpdateBatch(parts), adders, request, gathered)]
        return parts[0]

    def _send[R: Response](
        self, batch: UpdateBatch, adders: list[str], request: UpdateRequest, gathered: Gathered[R]
    ) -> tuple[list[str], Payload]:
        """If an adder has died or refuses, the next takes its turn."""
        failures: dict[str, str] = {}
        while adders:
            responses, total = self.fetch(ADD, Request(), adder := adders[0], batch, is_needed=False)
            if total:
                gathered.bytes_relayed += batch.size + total.size
                if adder not in gathered.added_by:
                    gathered.added_by.append(adder)
                return responses.by_site[adder].added, total
            failures |= responses.absent
            adders.pop(0)
        reasons = "".join(f"\n{adder}: {reason}" for adder, reason in failures.items())
        raise RunError(f"No participant could add the updates of round {request.round}.{reasons}")
