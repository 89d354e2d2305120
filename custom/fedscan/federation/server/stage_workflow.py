"""Takes one stage of a study through its steps."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedscan.aggregation.codec import weight_unit
from fedscan.artifacts.results import ALONE, POOLED, Results, Round, SiteResults, alone
from fedscan.artifacts.settings import RunSettings
from fedscan.errors import RunError
from fedscan.federation import messages, steps
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import MEMBER, Request, Response
from fedscan.federation.payload import Payload
from fedscan.federation.server.broadcast import Broadcaster, Responses
from fedscan.federation.server.history import History
from fedscan.federation.server.key_agreement import agree_on_key
from fedscan.federation.server.topology import Gathered, Topology
from fedscan.federation.steps import Step
from fedscan.tasks import task_kind

_SAME_START = 1e-5  # Processors round random weights differently, by far less than this.


class StageWorkflow:
    """The server's workflow for one stage: join, train, choose a round, test, and compare."""

    def __init__(
        self, broadcaster: Broadcaster, context: SiteContext, aggregator: SumAggregator, publish: Callable[[], None]
    ) -> None:
        self._broadcaster, self._context, self._publish = broadcaster, context, publish
        self._study = study = context.stage.study
        self._topology = Topology(broadcaster, study, aggregator, context.paths.state / "spool")
        self.history = History(context.paths.state)
        self.results = Results(
            run=context.run,
            study=RunSettings.model_validate(study),
            simulated=context.is_simulated,
            synthetic=context.job.is_synthetic,
            preflight=context.job.preflight,
            copies_across_sites=context.job.simulation.copies() if context.job.simulation else None,
        )
        self.present: list[str] = []
        self.quorum = 1

    def join(self, invited: Sequence[str], quorum_of: Callable[[int], int]) -> None:
        """A resumed run has the sites that it began with."""
        results, connected = self.results, self._broadcaster.connected_sites()
        if earlier := self.history.latest():
            results.rounds, results.warm_up = earlier.rounds, earlier.warm_up
            results.sites = {name: SiteResults(data=site.data) for name, site in earlier.sites.items()}
            results.plan = earlier.plan
            self._study.planned(earlier.plan.settings if earlier.plan else {}).refuse_changes_from(
                earlier.study.model_dump(mode="json")
            )
        invited = sorted(results.sites or invited)
        self.quorum, self.present = quorum_of(len(invited)), [site for site in invited if site in connected]
        unconnected = {site: "it is not connected." for site in invited if site not in connected}
        if len(self.present) < self.quorum:
            Responses(absent=unconnected).require(self.quorum, "Joining")
        if missing := set(self._study.edges_of(invited)) - set(connected):
            raise RunError(f"The edge {min(missing)} is not connected. Start it, or lower 'edges' in the study.")

        joined = self._broadcast(steps.JOIN, messages.StageRequest(stage=self._context.stage_name, sites=invited))
        absent = unconnected | joined.absent
        if self._study.encryption and not results.preflight and not self._context.stage_name:
            absent |= agree_on_key(self._broadcaster, list(joined.by_site), self.quorum)
        members = {site: response for site, response in joined.by_site.items() if site not in absent}
        self.present, results.absent = list(members), absent
        self._sharing = [site for site, response in members.items() if response.shares_own_model]
        results.sites |= {site: SiteResults(data=r.summary, privacy=r.privacy) for site, r in members.items()}
        results.rounds = self.history.rewind({site: response.held_rounds for site, response in members.items()})
        self._refuse_empty_splits()
        self._plan()
        self._publish()

    def _refuse_empty_splits(self) -> None:
        """A generator is not validated, and a run that is under way has been let start."""
        results = self.results
        is_exempt = results.rounds or results.preflight or self._context.stage_name or self._study.task == "generation"
        for split in () if is_exempt or self._study.allow_empty_splits else ("validation", "test"):
            if not any(site.data.cases.get(split) for site in results.sites.values()):
                raise RunError(
                    f"No site has a {split} case. Each split needs a patient of its own, and 'fedscan check' shows how "
                    "the cases are grouped. Add patients, answer 'split_afresh: 1' if an earlier run pinned such a "
                    "split, or set 'allow_empty_splits: true'."
                )

    def _plan(self) -> None:
        """A resumed run keeps the plan that it began with."""
        results, study = self.results, self._context.stage.study
        summaries = (
            {} if self._context.job.began_in_format_1 else {site: results.sites[site].data for site in self.present}
        )
        results.plan = results.plan or task_kind(study.task).plan(study, summaries)
        self._study = study.planned(results.plan.settings)
        results.study = RunSettings.model_validate(self._study)
        if not self._has(steps.PLAN):
            return
        self._publish()
        adopted = self._broadcast(steps.PLAN, messages.PlanRequest(**self._scope, plan=results.plan))
        self._go_on_with(adopted)
        usual = statistics.median_low(response.start_checksum for response in adopted.by_site.values())
        for site, response in adopted.by_site.items():
            results.sites[site].privacy = response.privacy
            if not math.isclose(response.start_checksum, usual, rel_tol=_SAME_START):
                raise RunError(f"Site {site}: built other starting weights. Install one torch and MONAI everywhere.")

    def run(self) -> None:
        self._train()
        self._test()
        if self._has(steps.TRAIN_ALONE):
            self._compare()
        if self._has(steps.SCORE_ENSEMBLE):
            self._form_ensemble()
        if self._has(steps.TALLY):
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
        keep_rounds = self.history.worth_keeping(results)
        request = messages.ValidateRequest(**self._scope, round=len(results.rounds) + 1, keep_rounds=keep_rounds)
        self._record_validation(self._broadcast(steps.VALIDATE, request, total))
        results.best_round = self.history.best(results)
        self._publish()

    def _warm_up(self) -> Payload | None:
        """The model passes through the sites that share theirs. One that fails is left out."""
        model, self.results.warm_up = None, []
        for site in self._sharing * self._study.warm_up_passes:
            request = messages.WarmUpRequest(**self._scope, warmed=len(self.results.warm_up))
            if passed_on := self._fetch(steps.WARM_UP, request, site, model):
                model = passed_on
                self.results.warm_up.append(site)
        return model

    def _round(self, number: int, total: Payload | None) -> tuple[Round, Payload]:
        entry = Round(round=number, sites=self.present, seconds=0, bytes_up=0, bytes_down=0)
        absent = dict(self.results.absent)
        given: Payload | Mapping[str, Payload] | None = total
        for edge_round in range(1, self._study.local_rounds + 1):
            request = messages.TrainRequest(
                **self._scope,
                round=number,
                edge_round=edge_round,
                warmed=len(self.results.warm_up),
                weight_unit=self._weight_unit,
                keep_rounds=self.history.worth_keeping(self.results),
            )
            gathered = self._topology.gather(steps.TRAIN, request, entry.sites, self.quorum, given)
            if request.starts_round:
                self._record_validation(gathered.responses)
            for name, response in gathered.responses.by_site.items():
                site = self.results.sites[name]
                site.privacy = response.privacy or site.privacy
            given, absent = gathered.sums, absent | gathered.responses.absent
            _add_to(entry, gathered)
        entry.absent = {site: why for site, why in absent.items() if site in self.results.sites}
        return entry, gathered.total

    def _has_privacy_budget(self) -> bool:
        spent = {
            name: site.privacy
            for name, site in self.results.sites.items()
            if site.privacy and site.privacy.is_exhausted
        }
        if spent and not self.results.rounds:
            name, spending = next(iter(spent.items()))
            raise RunError(
                f"Site {name}: its dataset has already spent ε = {spending.epsilon:.2f}, which leaves no room for a "
                "round. The budget covers every job on a dataset, so only a larger 'privacy.epsilon' can go on."
            )
        return not spent

    def _test(self) -> None:
        best = self.results.best_round
        total = self.history.total(best)
        if self._has(steps.AVERAGE_NORMS):
            for_norms = messages.UpdateRequest(**self._scope, round=best, weight_unit=self._weight_unit)
            total = self._topology.gather(steps.AVERAGE_NORMS, for_norms, self.present, self.quorum, total).total
        request = messages.RoundRequest(**self._scope, round=best)
        tested = self._broadcast(steps.TEST, request, total, deadlines=1 + self._study.fine_tune_epochs)
        self._go_on_with(tested)
        self._record_scores(tested)

    def _compare(self) -> None:
        """Each site trains alone. Those that allow it pass their models round, under the run's key."""
        sizes = {site: self.results.sites[site].data.cases["train"] for site in self.present}
        pooler = min(sizes, key=sizes.__getitem__) if self._context.job.simulation and len(sizes) > 1 else ""
        request = messages.TrainAloneRequest(**self._scope, pooler=pooler)
        trained = self._broadcast(steps.TRAIN_ALONE, request, deadlines=self._study.rounds * (len(sizes) + 1))
        self._go_on_with(trained)
        self._record_scores(trained)
        if self._has(steps.SHARE):
            holders = {alone(site): site for site in self._sharing} | {POOLED: pooler}
            for model, holder in holders.items():
                self._pass_round(model, holder)

    def _form_ensemble(self) -> None:
        members = [site for site in self._sharing if len(self._sharing) > 1 and self._pass_round(MEMBER + site, site)]
        if len(members) > 1:
            self.results.ensemble = members
            request = messages.ModelsRequest(**self._scope, models=[MEMBER + site for site in members])
            self._record_scores(self._broadcast(steps.SCORE_ENSEMBLE, request))

    def _pass_round(self, model: str, holder: str) -> bool:
        request = messages.ModelRequest(**self._scope, model=model)
        others = [site for site in self.present if site != holder]
        if not (others and holder in self.present and (shared := self._fetch(steps.SHARE, request, holder))):
            return False
        self._record_scores(
            self._broadcaster.broadcast_step_and_wait(
                steps.SCORE, request, others, quorum=self.quorum - 1, payload=shared
            )
        )
        return True

    def _score_together(self) -> None:
        scored = [
            set(self.results.sites[site].models)
            | {ALONE for name in self.results.sites[site].models if name == alone(site)}
            for site in self.present
        ]
        tally = messages.ModelsRequest(**self._scope, models=sorted(set.intersection(*scored)))
        gathered = self._topology.gather(steps.TALLY, tally, self.present, self.quorum, None)
        self._go_on_with(gathered.responses)
        request = messages.SummariseRequest(**self._scope, models=tally.models, summariser=self.present[0])
        responses = self._broadcast(steps.SUMMARISE, request, gathered.total)
        if request.summariser not in responses.by_site:
            request.summariser = next(iter(responses.by_site))
            self._record_scores(
                self._broadcaster.broadcast_step_and_wait(
                    steps.SUMMARISE, request, [request.summariser], quorum=1, payload=gathered.total
                )
            )
        self._record_scores(responses)

    def _has[Q: Request, R: Response](self, step: Step[Q, R]) -> bool:
        return step.is_in(self._context.stage, preflight=self.results.preflight)

    def _fetch[Q: Request, R: Response](
        self, step: Step[Q, R], request: Q, site: str, given: Payload | None = None
    ) -> Payload | None:
        """One site's own model."""
        is_needed = self.quorum == len(self.results.sites)
        return self._topology.fetch(step, request, site, given, is_needed=is_needed)[1]

    def _broadcast[Q: Request, R: Response](
        self, step: Step[Q, R], request: Q, total: Payload | None = None, deadlines: int = 1
    ) -> Responses[R]:
        return self._broadcaster.broadcast_step_and_wait(
            step, request, self.present, quorum=self.quorum, payload=total, deadlines=deadlines
        )

    @property
    def _scope(self) -> dict[str, Any]:
        """The fields of every StageRequest after joining."""
        return {"stage": self._context.stage_name, "sites": sorted(self.results.sites)}

    @property
    def _weight_unit(self) -> int:
        return weight_unit([self._study.weight_of(site.data.cases["train"]) for site in self.results.sites.values()])

    def _record_validation[Validated: messages.ValidateResponse](self, responses: Responses[Validated]) -> None:
        for entry in self.results.rounds[-1:]:
            entry.validation = {site: response.validation or {} for site, response in responses.by_site.items()}
            if self._study.local_rounds == 1:  # Now it is known who really fetched that sum.
                entry.bytes_down = responses.bytes_down

    def _go_on_with[R: Response](self, responses: Responses[R]) -> None:
        self.results.absent |= responses.absent
        self.present = list(responses.by_site)

    def _record_scores[Scored: messages.ScoresResponse](self, responses: Responses[Scored]) -> None:
        for name, response in responses.by_site.items():
            site = self.results.sites[name]
            site.models |= response.models
            if isinstance(response, messages.TestResponse):
                site.test_looks = response.looks
            if isinstance(response, messages.SummariseResponse):
                self.results.together |= response.together
            if isinstance(response, messages.TrainAloneResponse):
                site.gain |= response.gain
                site.gain_by_generating |= response.gain_by_generating


def _add_to(entry: Round, gathered: Gathered[messages.TrainResponse]) -> None:
    entry.sites = list(gathered.responses.by_site)
    entry.loss = {
        site: response.loss for site, response in gathered.responses.by_site.items() if response.loss is not None
    }
    entry.bytes_up += gathered.bytes_up
    entry.bytes_down += sum(total.size for total in gathered.sums.values())
    entry.bytes_relayed += gathered.bytes_relayed
    entry.added_by = gathered.added_by
