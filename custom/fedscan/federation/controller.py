"""Runs a study's stages from the server, in order, and publishes their results."""

import filelock
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedscan.artifacts.model import OWN_MODEL, ModelCard, save_model
from fedscan.artifacts.record import Record
from fedscan.artifacts.results import GENERATED, GLOBAL, OWN, RESULTS_FILE, Results
from fedscan.config.document import is_edge
from fedscan.config.stages import Stage, stages_of
from fedscan.config.study import Study
from fedscan.errors import FedscanError, RunError
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.asking import Asker, AskingController
from fedscan.federation.leader import Leader
from fedscan.federation.messages import Order, dxo_of
from fedscan.federation.place import Place
from fedscan.report.tensorboard import CurveLog

_TRIAL_SCORES = {"classification": ("auc", "accuracy", "f1"), "segmentation": ("dice",)}


class _Finished(Record):
    """A stage that a resumed run need not run again."""

    whole_study: Study
    results: Results


class StudyController(AskingController):
    def lead(self, fl_ctx: FLContext) -> None:
        place = Place.of(fl_ctx)
        try:
            study = place.job.study
        except FedscanError as error:
            raise RunError(f"The server refuses: {error}") from None
        self.deadline_seconds = study.deadline_seconds
        self.dead_sites_return = not place.is_simulated or study.can_lose_a_site
        Conductor(self, place, self._engine.get_component("aggregator")).run()


class Conductor:
    def __init__(self, asker: Asker, place: Place, aggregator: SumAggregator) -> None:
        self._asker, self._place, self._aggregator, self._study = asker, place, aggregator, place.job.study
        self._stages = stages_of(self._study)
        self._main = Leader(asker, place, aggregator, self._publish)
        self._results = self._main.results
        self._curves = CurveLog(place.results / "tensorboard")

    def run(self) -> None:
        try:
            with filelock.FileLock(self._place.state / "lock", timeout=0):
                self._join()
                if not self._results.preflight:
                    for stage in self._stages.values():
                        self._run_stage(stage)
                    self._close()
                self._results.status = "finished"
                self._publish()
        except filelock.Timeout:
            self._fail(RunError("Another job is already running this run. Abort it first."))
        except FedscanError as error:
            self._fail(error)

    def _join(self) -> None:
        invited = self._place.job.sites or [site for site in self._asker.connected_sites() if not is_edge(site)]
        # A pre-flight reports who is not ready, and does not fail on them.
        self._main.join(invited, (lambda _: 1) if self._results.preflight else self._study.quorum_of)

    def _run_stage(self, stage: Stage) -> None:
        place = self._place.at(stage.name)
        note, has_others = place.state / "finished.json", len(self._stages) > 1
        results: Results | None
        if has_others and note.exists() and (finished := _Finished.read(note)).whole_study == self._study:
            results = finished.results
        elif results := self._lead(stage, place):
            if has_others:
                _Finished(whole_study=self._study, results=results.model_copy(update={"stages": {}})).write(note)
        else:
            return
        if stage.name:
            results.status = "finished"
            self._results.stages[stage.name] = results
        else:
            self._results = results
        if stage.trial:
            self._credit_trial(stage, results)
        self._publish()

    def _lead(self, stage: Stage, place: Place) -> Results | None:
        if not stage.name:
            self._main.lead()
            return self._main.results
        sites = self._results.sites
        invited = [site for site in self._main.present if not stage.trial or stage.trial in sites[site].data.can_learn]
        if not invited:
            return None
        leader = Leader(self._asker, place, self._aggregator, self._publish)
        self._results.stages[stage.name] = leader.results
        may_miss = len(self._main.present) - self._main.quorum
        leader.join(invited, lambda count: max(1, count - may_miss))
        leader.lead()
        if stage.fold:
            leader.history.clear()
        return leader.results

    def _credit_trial(self, stage: Stage, trial: Results) -> None:
        """A generator's scores include those of what was trained with it."""
        whole = self._results.stages[stage.fold] if stage.fold else self._results
        for name, site in trial.sites.items():
            scores = site.models.get(GENERATED, {})
            own = whole.sites[name].models.setdefault(OWN, {})
            own |= {metric: scores[metric] for metric in _TRIAL_SCORES[stage.trial] if metric in scores}

    def _close(self) -> None:
        card, results, main = ModelCard.of(self._study), self._results, self._main
        if OWN in results.together and GLOBAL not in results.together:
            card.threshold = results.together[OWN].threshold

        def keep_released_model(site: str, result: Shareable) -> None:
            if dxo := dxo_of(result):
                save_model(self._place.results / OWN_MODEL, card, dxo.data)

        order = Order(results=results.model_copy(update={"status": "finished"}), chosen=main.present[0])
        self._asker.ask("close", order, main.present, quorum=main.quorum, receive=keep_released_model)

    def _publish(self) -> None:
        self._curves.write(self._results)
        self._results.write(self._place.results / RESULTS_FILE)

    def _fail(self, error: FedscanError) -> None:
        self._results.status, self._results.problem = "failed", str(error)
        self._publish()
        raise error
