"""Runs a study's stages from the server, in order, and publishes their results."""

from typing import Any

import filelock
from nvflare.apis.shareable import Shareable

from fedscan.artifacts.model import OWN_MODEL, save_model
from fedscan.artifacts.record import Record
from fedscan.artifacts.results import GENERATED, GLOBAL, OWN, RESULTS_FILE, Results
from fedscan.config.document import is_edge
from fedscan.config.stages import Stage
from fedscan.errors import FedscanError, RunError
from fedscan.federation import steps
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import CloseRequest
from fedscan.federation.payload import dxo_of
from fedscan.federation.server.broadcast import Broadcaster
from fedscan.federation.server.stage_workflow import StageWorkflow
from fedscan.report.tensorboard import CurveLog
from fedscan.tasks import task_kind


class _Finished(Record):
    """A stage that a resumed run need not run again."""

    whole_study: dict[str, Any]
    results: Results


class StudyWorkflow:
    """The server's workflow for a whole study: it runs the stages in order, and publishes their results."""

    def __init__(self, broadcaster: Broadcaster, context: SiteContext, aggregator: SumAggregator) -> None:
        self._broadcaster, self._context, self._aggregator = broadcaster, context, aggregator
        self._study = context.job.study
        self._stages = context.job.stages
        self._main = StageWorkflow(broadcaster, context, aggregator, self._publish)
        self._results = self._main.results
        self._curves = CurveLog(context.paths.results / "tensorboard")

    def run(self) -> None:
        try:
            with filelock.FileLock(self._context.paths.state / "lock", timeout=0):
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
        invited = self._context.job.sites or [site for site in self._broadcaster.connected_sites() if not is_edge(site)]
        # A pre-flight reports who is not ready, and does not fail on them.
        self._main.join(invited, (lambda _: 1) if self._results.preflight else self._study.quorum_of)

    def _run_stage(self, stage: Stage) -> None:
        context = self._context.at(stage.name)
        note, has_others = context.paths.state / "finished.json", len(self._stages) > 1
        results: Results | None
        if (
            has_others
            and note.exists()
            and not self._study.changes_from((finished := _Finished.read(note)).whole_study)
        ):
            results = finished.results
        elif results := self._run_workflow(stage, context):
            if has_others:
                own = results.model_copy(update={"stages": {}})
                _Finished(whole_study=self._study.model_dump(mode="json"), results=own).write(note)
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

    def _run_workflow(self, stage: Stage, context: SiteContext) -> Results | None:
        if not stage.name:
            self._main.run()
            return self._main.results
        sites = self._results.sites
        invited = [site for site in self._main.present if not stage.trial or stage.trial in sites[site].data.can_learn]
        if not invited:
            return None
        workflow = StageWorkflow(self._broadcaster, context, self._aggregator, self._publish)
        self._results.stages[stage.name] = workflow.results
        may_miss = len(self._main.present) - self._main.quorum
        workflow.join(invited, lambda count: max(1, count - may_miss))
        workflow.run()
        if stage.fold:
            workflow.history.clear()
        return workflow.results

    def _credit_trial(self, stage: Stage, trial: Results) -> None:
        """A generator's scores include those of what was trained with it."""
        whole = self._results.stages[stage.fold] if stage.fold else self._results
        for name, site in trial.sites.items():
            scores = site.models.get(GENERATED, {})
            own = whole.sites[name].models.setdefault(OWN, {})
            own |= {metric: scores[metric] for metric in task_kind(stage.trial).trial_scores if metric in scores}

    def _close(self) -> None:
        results, main = self._results, self._main
        assert main.results.plan
        card = task_kind(self._study.task).model_card(self._context.stage.study, main.results.plan)
        card.run = self._context.job.run
        if summary := results.together.get(GLOBAL) or results.together.get(OWN):
            card.threshold = summary.threshold

        def keep_released_model(site: str, result: Shareable) -> None:
            if dxo := dxo_of(result):
                save_model(self._context.paths.results / OWN_MODEL, card, dxo.data)

        request = CloseRequest(results=results.model_copy(update={"status": "finished"}), releaser=main.present[0])
        self._broadcaster.broadcast_step_and_wait(
            steps.CLOSE, request, main.present, quorum=main.quorum, receive=keep_released_model
        )

    def _publish(self) -> None:
        self._curves.write(self._results)
        self._results.write(self._context.paths.results / RESULTS_FILE)

    def _fail(self, error: FedscanError) -> None:
        self._results.status, self._results.problem = "failed", str(error)
        self._publish()
        raise error
