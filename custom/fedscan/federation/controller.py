"""Leads a study from the server: join, agree on a key, train, choose a round, test, and compare."""

import time

import filelock
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedscan.algorithms.fixed_point import weight_unit
from fedscan.artifacts.model import ModelCard, save_model
from fedscan.artifacts.results import POOLED, RESULTS_FILE, Results, Round, SiteResults, alone
from fedscan.errors import FedscanError, RunError
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.asking import Answers, AskingController
from fedscan.federation.history import History
from fedscan.federation.keys import agree_on_key
from fedscan.federation.messages import Order, Payload, dxo_of
from fedscan.federation.place import Place
from fedscan.report.tensorboard import CurveLog


class StudyController(AskingController):
    def lead(self, fl_ctx: FLContext) -> None:
        self._place = place = Place.of(fl_ctx)
        try:
            self._study = study = place.job.study
        except FedscanError as error:
            raise RunError(f"The server refuses: {error}") from None
        self._results = Results(
            run=place.run,
            study=study,
            simulated=place.is_simulated,
            synthetic=place.job.is_synthetic,
            preflight=place.job.preflight,
        )
        self._aggregator: SumAggregator = self._engine.get_component("aggregator")
        self._history = History(place.state)
        self._curves = CurveLog(place.results / "tensorboard")
        self.deadline_seconds = study.deadline_seconds
        self.dead_sites_return = not place.is_simulated or study.quorum is not None
        try:
            with filelock.FileLock(place.state / "lock", timeout=0):
                self._join()
                if not place.job.preflight:
                    self._train()
                    self._test()
                    self._compare()
                    self._close()
                self._results.status = "finished"
                self._publish()
        except filelock.Timeout:
            self._fail(RunError("Another job is already running this run. Abort it first."))
        except FedscanError as error:
            self._fail(error)

    def _join(self) -> None:
        results, study = self._results, self._study
        if earlier := self._history.latest():
            results.rounds = earlier.rounds
            results.sites = {name: SiteResults(data=site.data) for name, site in earlier.sites.items()}
            study.refuse_changes_from(earlier.study)
        simulation, connected = self._place.job.simulation, self.connected_sites()
        invited = sorted(results.sites or (simulation.sites if simulation else study.sites) or connected)
        # A pre-flight reports who is not ready, and does not fail on them.
        self._quorum = 1 if results.preflight else study.quorum or len(invited)
        self._present = [site for site in invited if site in connected]
        unconnected = Answers(absent={site: "it is not connected." for site in invited if site not in connected})
        if len(self._present) < self._quorum:
            unconnected.require(self._quorum, "Joining")

        joined = self._ask("join", Order(sites=invited))
        absent = unconnected.absent | joined.absent
        if study.encryption and not results.preflight:
            absent |= agree_on_key(self, list(joined.replies), self._quorum)
        replies = {site: reply for site, reply in joined.replies.items() if site not in absent and reply.census}
        self._present, results.absent = list(replies), absent
        self._sharing = [site for site, reply in replies.items() if reply.shares_own_model]
        results.sites |= {site: SiteResults(data=reply.census) for site, reply in replies.items() if reply.census}
        results.rounds = self._history.rewind({site: reply.held_rounds for site, reply in replies.items()})
        self._publish()

    def _train(self) -> None:
        results = self._results
        total = self._history.total(len(results.rounds)) if results.rounds else None
        for number in range(len(results.rounds) + 1, self._study.rounds + 1):
            started = time.monotonic()
            answers, total, bytes_up = self._gather("train", number, total)
            self._record_validation(answers)
            entry = Round(
                round=number,
                sites=list(answers.replies),
                absent={site: why for site, why in (results.absent | answers.absent).items() if site in results.sites},
                seconds=time.monotonic() - started,
                bytes_up=bytes_up,
                bytes_down=total.size * len(answers.replies),  # Until the next task shows who really fetched it.
                loss={site: reply.loss for site, reply in answers.replies.items() if reply.loss is not None},
            )
            results.rounds.append(entry)
            self._history.save(results, total)
            entry.seconds = time.monotonic() - started
            self._publish()
        assert total is not None
        answers = self._ask("validate", self._order(self._study.rounds + 1), total)
        self._record_validation(answers)
        results.best_round = self._history.best(results.rounds)
        self._publish()

    def _test(self) -> None:
        best = self._results.best_round
        total = self._history.total(best)
        if self._study.strategy == "fedbn":
            _, total, _ = self._gather("average_norms", best, total)
        answers = self._ask("test", self._order(best), total, deadlines=1 + self._study.fine_tune_epochs)
        self._results.absent |= answers.absent
        self._present = list(answers.replies)
        self._record_scores(answers)

    def _compare(self) -> None:
        """Each site trains alone. Those that allow it pass their models round, under the run's key."""
        if not self._study.baselines:
            return
        sizes = {site: self._results.sites[site].data.cases["train"] for site in self._present}
        pooler = min(sizes, key=sizes.__getitem__) if self._place.job.simulation and len(sizes) > 1 else ""
        trained = self._ask("train_alone", Order(chosen=pooler), deadlines=self._study.rounds * (len(sizes) + 1))
        self._record_scores(trained)
        holders = {alone(site): site for site in self._sharing if site in trained.replies}
        for model, holder in (holders | ({POOLED: pooler} if pooler in trained.replies else {})).items():
            if others := [site for site in self._present if site != holder]:
                self.ask("share", Order(model=model), [holder], quorum=1, receive=self._aggregator.add)
                shared, _ = self._aggregator.take()
                self._record_scores(
                    self.ask("score", Order(model=model), others, quorum=self._quorum - 1, payload=shared)
                )

    def _close(self) -> None:
        def keep_released_model(site: str, result: Shareable) -> None:
            if dxo := dxo_of(result):
                save_model(self._place.results / "model", ModelCard.of(self._study), dxo.data)

        finished = self._results.model_copy(update={"status": "finished"})
        order = Order(results=finished, chosen=self._present[0])
        self.ask("close", order, self._present, quorum=self._quorum, receive=keep_released_model)

    def _gather(self, step: str, number: int, total: Payload | None) -> tuple[Answers, Payload, int]:
        """Asks for updates, and gives their sum and the bytes that they took."""
        sizes = []

        def add(site: str, result: Shareable) -> None:
            self._aggregator.add(site, result)
            sizes.append(payload.size if (payload := Payload.of(result)) else 0)

        answers = self.ask(step, self._order(number), self._present, quorum=self._quorum, payload=total, receive=add)
        new_total, contributors = self._aggregator.take()
        for site in set(answers.replies) - set(contributors):
            del answers.replies[site]
            answers.absent[site] = "its update does not have the shape of the others'."
        answers.require(self._quorum, f"Round {number}")
        return answers, new_total, sum(sizes)

    def _ask(self, step: str, order: Order, total: Payload | None = None, deadlines: int = 1) -> Answers:
        return self.ask(step, order, self._present, quorum=self._quorum, payload=total, deadlines=deadlines)

    def _order(self, number: int) -> Order:
        sites = self._results.sites
        unit = weight_unit([site.data.cases["train"] for site in sites.values()])
        keep = self._history.worth_keeping(self._results.rounds)
        return Order(round=number, sites=sorted(sites), weight_unit=unit, keep_rounds=keep)

    def _record_validation(self, answers: Answers) -> None:
        for entry in self._results.rounds[-1:]:
            entry.validation = {site: reply.validation or {} for site, reply in answers.replies.items()}
            entry.bytes_down = answers.bytes_down

    def _record_scores(self, answers: Answers) -> None:
        for site, reply in answers.replies.items():
            self._results.sites[site].models |= reply.models
            self._results.sites[site].gain |= reply.gain

    def _publish(self) -> None:
        self._curves.write(self._results.rounds)
        self._results.write(self._place.results / RESULTS_FILE)

    def _fail(self, error: FedscanError) -> None:
        self._results.status, self._results.problem = "failed", str(error)
        self._publish()
        raise error
