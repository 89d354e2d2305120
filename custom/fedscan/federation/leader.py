"""Leads one stage of a study from the server: join, train, choose a round, test, and compare."""

import time
from collections.abc import Callable, Mapping, Sequence

from fedscan.aggregation.codec import weight_unit
from fedscan.artifacts.results import ALONE, POOLED, Results, Round, SiteResults, alone
from fedscan.errors import RunError
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.asking import Answers, Asker
from fedscan.federation.history import History
from fedscan.federation.keys import agree_on_key
from fedscan.federation.messages import Order, Payload
from fedscan.federation.place import Place
from fedscan.federation.protocol import MEMBER, steps_of
from fedscan.federation.routes import Gathered, Routes


class Leader:
    def __init__(self, asker: Asker, place: Place, aggregator: SumAggregator, publish: Callable[[], None]) -> None:
        self._asker, self._place, self._publish = asker, place, publish
        self._study = study = place.stage.study
        self._steps = steps_of(place.stage)
        self._routes = Routes(asker, study, aggregator, place.state / "spool")
        self.history = History(place.state)
        self.results = Results(
            run=place.run,
            study=study,
            simulated=place.is_simulated,
            synthetic=place.job.is_synthetic,
            preflight=place.job.preflight,
        )
        self.present: list[str] = []
        self.quorum = 1

    def join(self, invited: Sequence[str], quorum_of: Callable[[int], int]) -> None:
        """A resumed run has the sites that it began with."""
        results, connected = self.results, self._asker.connected_sites()
        if earlier := self.history.latest():
            results.rounds, results.warm_up = earlier.rounds, earlier.warm_up
            results.sites = {name: SiteResults(data=site.data) for name, site in earlier.sites.items()}
            self._study.refuse_changes_from(earlier.study)
        invited = sorted(results.sites or invited)
        self.quorum, self.present = quorum_of(len(invited)), [site for site in invited if site in connected]
        unconnected = Answers(absent={site: "it is not connected." for site in invited if site not in connected})
        if len(self.present) < self.quorum:
            unconnected.require(self.quorum, "Joining")
        for edge in sorted(set(self._study.edges_of(invited)) - set(connected)):
            raise RunError(f"The edge {edge} is not connected. Start it, or lower 'edges' in the study.")

        joined = self._ask("join", self._order().model_copy(update={"sites": invited}))
        absent = unconnected.absent | joined.absent
        if self._study.encryption and not results.preflight and not self._place.stage_name:
            absent |= agree_on_key(self._asker, list(joined.replies), self.quorum)
        replies = {site: reply for site, reply in joined.replies.items() if site not in absent and reply.census}
        self.present, results.absent = list(replies), absent
        self._sharing = [site for site, reply in replies.items() if reply.shares_own_model]
        results.sites |= {s: SiteResults(data=r.census, privacy=r.privacy) for s, r in replies.items() if r.census}
        results.rounds = self.history.rewind({site: reply.held_rounds for site, reply in replies.items()})
        self._publish()

    def lead(self) -> None:
        self._train()
        self._test()
        if "train_alone" in self._steps:
            self._compare()
        if "score_ensemble" in self._steps:
            self._form_ensemble()
        if "tally" in self._steps:
            self._score_together()

    def _train(self) -> None:
        results = self.results
        total = self.history.total(len(results.rounds)) if results.rounds else self._warm_up()
        while len(results.rounds) < self._study.rounds and self._has_privacy_budget():
            started = time.monotonic()
            entry, total = self._round(len(results.rounds) + 1, total)
            results.rounds.append(entry)
            entry.seconds = time.monotonic() - started
            self.history.save(results, total)
            entry.seconds = time.monotonic() - started
            self._publish()
        self._record_validation(self._ask("validate", self._order(len(results.rounds) + 1), total))
        results.best_round = self.history.best(results)
        self._publish()

    def _warm_up(self) -> Payload | None:
        """The model passes through the sites that share theirs. One that fails is left out."""
        model, self.results.warm_up = None, []
        for site in self._sharing * self._study.warm_up_passes:
            order = self._order(len(self.results.warm_up) + 1)
            if passed_on := self._fetch("warm_up", order, site, model):
                model = passed_on
                self.results.warm_up.append(site)
        return model

    def _round(self, number: int, total: Payload | None) -> tuple[Round, Payload]:
        entry = Round(round=number, sites=self.present, seconds=0, bytes_up=0, bytes_down=0)
        absent = dict(self.results.absent)
        given: Payload | Mapping[str, Payload] | None = total
        for leg in range(1, self._study.legs + 1):
            order = self._order(number).model_copy(update={"leg": leg})
            gathered = self._routes.gather("train", order, entry.sites, self.quorum, given)
            if leg == 1:
                self._record_validation(gathered.answers)
            self._record(gathered.answers)
            given, absent = gathered.sums, absent | gathered.answers.absent
            _add_to(entry, gathered)
        entry.absent = {site: why for site, why in absent.items() if site in self.results.sites}
        return entry, gathered.total

    def _has_privacy_budget(self) -> bool:
        spent = {
            name: site.privacy
            for name, site in self.results.sites.items()
            if site.privacy and site.privacy.is_exhausted
        }
        for name, spending in spent.items() if not self.results.rounds else ():
            raise RunError(
                f"Site {name}: its dataset has already spent ε = {spending.epsilon:.2f}, which leaves no room for a "
                "round. The budget covers every job on a dataset, so only a larger 'privacy.epsilon' can go on."
            )
        return not spent

    def _test(self) -> None:
        order = self._order(self.results.best_round)
        total = self.history.total(order.round)
        if "average_norms" in self._steps:
            total = self._routes.gather("average_norms", order, self.present, self.quorum, total).total
        self._go_on_with(self._ask("test", order, total, deadlines=1 + self._study.fine_tune_epochs))

    def _compare(self) -> None:
        """Each site trains alone. Those that allow it pass their models round, under the run's key."""
        sizes = {site: self.results.sites[site].data.cases["train"] for site in self.present}
        pooler = min(sizes, key=sizes.__getitem__) if self._place.job.simulation and len(sizes) > 1 else ""
        order = self._order().model_copy(update={"chosen": pooler})
        self._go_on_with(self._ask("train_alone", order, deadlines=self._study.rounds * (len(sizes) + 1)))
        if "share" in self._steps:
            holders = {alone(site): site for site in self._sharing} | {POOLED: pooler}
            for model, holder in holders.items():
                self._pass_round(model, holder)

    def _form_ensemble(self) -> None:
        members = [site for site in self._sharing if len(self._sharing) > 1 and self._pass_round(MEMBER + site, site)]
        if len(members) > 1:
            self.results.ensemble = members
            order = self._order().model_copy(update={"models": [MEMBER + site for site in members]})
            self._record(self._ask("score_ensemble", order))

    def _pass_round(self, model: str, holder: str) -> bool:
        order, others = self._order().model_copy(update={"model": model}), [s for s in self.present if s != holder]
        if not (others and holder in self.present and (shared := self._fetch("share", order, holder))):
            return False
        self._record(self._asker.ask("score", order, others, quorum=self.quorum - 1, payload=shared))
        return True

    def _score_together(self) -> None:
        scored = [
            set(self.results.sites[site].models)
            | {ALONE for name in self.results.sites[site].models if name == alone(site)}
            for site in self.present
        ]
        order = self._order().model_copy(update={"models": sorted(set.intersection(*scored))})
        gathered = self._routes.gather("tally", order, self.present, self.quorum, None)
        self._go_on_with(gathered.answers)
        order = order.model_copy(update={"chosen": self.present[0]})
        answers = self._ask("summarise", order, gathered.total)
        if order.chosen not in answers.replies:
            order.chosen = next(iter(answers.replies))
            self._record(self._asker.ask("summarise", order, [order.chosen], quorum=1, payload=gathered.total))
        self._record(answers)

    def _fetch(self, step: str, order: Order, site: str, given: Payload | None = None) -> Payload | None:
        """One site's own model."""
        is_needed = self.quorum == len(self.results.sites)
        return self._routes.fetch(step, order, site, given, is_needed=is_needed)[1]

    def _ask(self, step: str, order: Order, total: Payload | None = None, deadlines: int = 1) -> Answers:
        return self._asker.ask(step, order, self.present, quorum=self.quorum, payload=total, deadlines=deadlines)

    def _order(self, number: int = 0) -> Order:
        results = self.results
        weights = [self._study.weight_of(site.data.cases["train"]) for site in results.sites.values()]
        return Order(
            stage=self._place.stage_name,
            round=number,
            warmed=len(results.warm_up),
            sites=sorted(results.sites),
            weight_unit=weight_unit(weights or [1]),
            keep_rounds=self.history.worth_keeping(results),
        )

    def _record_validation(self, answers: Answers) -> None:
        for entry in self.results.rounds[-1:]:
            entry.validation = {site: reply.validation or {} for site, reply in answers.replies.items()}
            if self._study.legs == 1:  # Now it is known who really fetched that sum.
                entry.bytes_down = answers.bytes_down

    def _go_on_with(self, answers: Answers) -> None:
        self.results.absent |= answers.absent
        self.present = list(answers.replies)
        self._record(answers)

    def _record(self, answers: Answers) -> None:
        for name, reply in answers.replies.items():
            site = self.results.sites[name]
            site.models |= reply.models
            site.gain |= reply.gain
            site.gain_by_generating |= reply.gain_by_generating
            site.privacy = reply.privacy or site.privacy
            self.results.together |= reply.together


def _add_to(entry: Round, leg: Gathered) -> None:
    entry.sites = list(leg.answers.replies)
    entry.loss = {site: reply.loss for site, reply in leg.answers.replies.items() if reply.loss is not None}
    entry.bytes_up += leg.bytes_up
    entry.bytes_down += sum(total.size for total in leg.sums.values())
    entry.bytes_relayed += leg.bytes_relayed
    entry.added_by = leg.added_by
