"""What the handlers of a study's steps work on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fedscan.artifacts.checkpoints import Checkpoints
from fedscan.artifacts.model import ENSEMBLE_MODEL, GLOBAL_MODEL, OWN_MODEL, UNPRUNED_MODEL, save_model
from fedscan.artifacts.plan import Plan
from fedscan.artifacts.results import ENSEMBLE, GENERATED, GLOBAL, OWN, UNPRUNED
from fedscan.artifacts.weights import Weights, load_weights, save_weights
from fedscan.config.stages import TRIAL_MODELS
from fedscan.config.study import Study
from fedscan.data.case import DataIssue, Split
from fedscan.data.index import DatasetIndex, OpenQuestions
from fedscan.data.manifest import write_findings, write_manifest
from fedscan.data.training_record import MANIFEST_FILE, record_run, seen_earlier
from fedscan.errors import DataError, RunError
from fedscan.federation.client.privacy_ledger import PrivacyLedger
from fedscan.federation.client.resume_guard import ResumeGuard
from fedscan.federation.context import SiteContext
from fedscan.federation.job import start_file
from fedscan.federation.messages import Response
from fedscan.federation.simulation.shared_images import with_shared
from fedscan.files import write_atomically
from fedscan.layouts import index_dataset
from fedscan.metrics.estimates import Scores
from fedscan.tasks import build_task, task_kind
from fedscan.tasks.base import CasePredictions, Task
from fedscan.tasks.dataset import CaseDataset
from fedscan.tasks.hardware import use_gpus, use_threads
from fedscan.tasks.network_module import is_backbone
from fedscan.training import loops
from fedscan.training.datamodule import SiteDataModule
from fedscan.training.starting import starting_run, starting_weights
from fedscan.training.trainer import LocalTrainer

_LOCAL = "local/"  # Marks the network's tensors among the optimiser's in a checkpoint.


def validation_of(model: str) -> str:
    return f"validation:{model}"


def _without_seen_test_cases(index: DatasetIndex, run: str) -> DatasetIndex:
    splits = seen_earlier(index.assigned, run)
    cause, fix = "the model in start_from has seen it, so it keeps the split that it had then", "Nothing needs doing."
    moved = [item.case.image for item in index.assigned if item.fingerprint in splits]
    issues = [DataIssue(file=file, cause=cause, fix=fix, left_out=False) for file in moved]
    return replace(index.moved(splits), findings=index.findings + issues)


class Aggregate(NamedTuple):
    """The average that came with a request, checked against the one that was expected. Empty if none was."""

    weights: Weights
    contributors: int


@dataclass(frozen=True, slots=True)
class Outcome[R: Response]:
    """What a handler gives back: its response, and the weights or counts that its step sends."""

    response: R
    weights: Weights | None = None


class SiteSession:
    """A site's data, network and stored state for one stage. The network is built once there is a plan.

    There is one network. Whatever changes it outside `restore` and `load_weights` must call `mark_dirty` first.
    """

    def __init__(self, context: SiteContext, is_stopped: Callable[[], bool]) -> None:
        self.context, self.is_stopped, self.min_cases = context, is_stopped, context.policy.min_cases
        self.kind, paths = task_kind(context.stage.study.task), context.paths
        use_threads(context.threads)
        use_gpus(None if context.is_simulated else context.site_file.gpus)
        self.checkpoints = Checkpoints(paths.state)  # One for each local round.
        began = ResumeGuard.of_run_under_way(paths.state, has_trained=bool(self.checkpoints.rounds()))
        self.index = self.index_of(context.name, began.splits() if began else None)
        write_findings(paths.results / "findings.csv", self.index.findings)
        self.training_cases = len(self.index.of_split("train"))
        if not self.training_cases:
            raise self._nothing_to_train_on()
        if began:
            began.refuse_changes(context.stage.study, self.index, began_in_format_1=context.job.began_in_format_1)
        ResumeGuard.of(context.stage.study, self.index).save(paths.state)
        write_manifest(paths.results / MANIFEST_FILE, self.index.cases)
        self._plan_file = paths.state / "plan.json"
        self._local_round_in_memory: int | None = None

    def adopt(self, plan: Plan) -> None:
        """Keeps the plan, for every later step. A run never goes on under another."""
        self.context.stage.study.planned(plan.settings)
        is_under_way = max(self.checkpoints.rounds(), default=0) > self.context.stage.study.local_rounds
        if is_under_way and self._plan_file.exists() and self.plan != plan:
            raise RunError("it was sent another plan than the run began with. Start a new run.")
        write_atomically(self._plan_file, plan.model_dump_json(indent=1))

    @property
    def plan(self) -> Plan:
        if not self._plan_file.exists():
            raise RunError("it has no plan for this run. Resume the run.")
        return Plan.model_validate_json(self._plan_file.read_bytes())

    @cached_property
    def study(self) -> Study:
        """With its plan applied."""
        return self.context.stage.study.planned(self.plan.settings)

    @cached_property
    def task(self) -> Task:
        task = build_task(self.context.stage.study, self.plan)
        task.load_weights(starting_weights(task, self._start_file))
        return task

    @cached_property
    def data(self) -> SiteDataModule:
        workers = None if self.context.is_simulated else self.context.site_file.workers
        return SiteDataModule(self.task, [self.index], secret=self.context.secret, workers=workers)

    @cached_property
    def trainer(self) -> LocalTrainer:
        return LocalTrainer(self.data, self.context.name, self.is_stopped)

    @cached_property
    def privacy_ledger(self) -> PrivacyLedger | None:
        return PrivacyLedger(self.context, self.study, self.training_cases) if self.study.privacy else None

    @property
    def findings(self) -> list[DataIssue]:
        return [*self.index.findings, *self.index.structures_outside(self.task.target)]

    def index_of(self, site: str, kept: Mapping[str, Split] | None = None) -> DatasetIndex:
        context, study = self.context, self.context.stage.study
        cohort, inference = study.cohort, self.kind.inference(study)
        try:
            index = index_dataset(context.dataset(site), cohort, kept)
        except OpenQuestions as error:
            if context.is_simulated:
                raise
            cause = error.questions[0].cause  # Only this fixed phrase may leave.
            raise RunError(
                f"its data leaves a question open ({cause}). 'fedscan check' there has the answer."
            ) from None
        if simulation := context.job.simulation:
            index = with_shared(index, simulation.shared_at(context.stage.fold, site), may_move=not kept)
        if not (kept or context.job.preflight) and (earlier := starting_run(self._start_file)):
            index = _without_seen_test_cases(index, earlier)
        return index.suited_to(lambda item: self.kind.require(item, cohort, inference))

    def commit_to_splits(self) -> None:
        """Training is about to begin."""
        self.index.pin()
        record_run(self.context.model_run, self.context.name, self.index.assigned, starting_run(self._start_file))

    def starting_weights(self) -> Weights:
        """Read again each time, so that the site does not hold them all through the run."""
        return starting_weights(self.task, self._start_file)

    def restore(self, local_round: int, average: Weights) -> None:
        """Restores the site as it stood after that local round, with the average laid over it."""
        task, pruning, last_dense = self.task, self.study.pruning, self.study.last_dense_round * self.study.local_rounds
        if (held := self.last_held(local_round)) != self._local_round_in_memory:
            saved = self.checkpoints.tensors(held) if held else {}
            local = {name.removeprefix(_LOCAL): saved.pop(name) for name in list(saved) if name.startswith(_LOCAL)}
            task.load_weights(self.starting_weights())
            if pruning and held > last_dense:
                task.prune(pruning)  # For the shape, which does not depend on the weights.
            task.load_weights(local, partial=True)
            self.trainer.restore_optimizer(saved)
            self._local_round_in_memory = held
        if pruning and local_round > last_dense and not task.is_pruned:  # It was absent when the others pruned.
            task.prune(pruning)
        task.take_in(average)

    def load_weights(self, weights: Weights) -> None:
        """Leaves the run's own course. The weights need not hold a frozen backbone."""
        self.mark_dirty()
        start = self.starting_weights() if self.task.frozen_layers() else {}
        self.task.load_weights({name: start[name] for name in filter(is_backbone, start)} | weights)

    def mark_dirty(self) -> None:
        """Says that the network is no longer as any checkpoint has it."""
        self._local_round_in_memory = None

    def save_checkpoint(self, local_round: int) -> None:
        local = {_LOCAL + name: tensor for name, tensor in self.task.local_weights().items()}
        self.checkpoints.save(local_round, self.trainer.optimizer_state() | local)
        self._local_round_in_memory = local_round

    def last_held(self, local_round: int) -> int:
        return max((held for held in self.checkpoints.rounds() if held <= local_round), default=0)

    def save_model(self, folder: Path, weights: Weights | None = None) -> None:
        only_site = self.context.name if self.kind.serves_one_site(self.study) else None
        own = {"synthetic": self.context.job.is_synthetic, "only_site": only_site, "run": self.context.model_run}
        save_model(folder, self.task.card.model_copy(update=own), weights or self.task.weights())

    @property
    def saved_models(self) -> dict[str, Path]:
        """The folder of each model that a user can take away, if the run has made it."""
        context, results = self.context, self.context.paths.results
        folders = {OWN: OWN_MODEL, GLOBAL: GLOBAL_MODEL, UNPRUNED: UNPRUNED_MODEL, ENSEMBLE: ENSEMBLE_MODEL}
        saved = {model: results / folder for model, folder in folders.items()}
        if trial := context.stage.trial:
            saved[GENERATED] = context.at(context.stage.fold).paths.results / TRIAL_MODELS[trial]
        return saved

    def test(self, model: str, task: Task | None = None) -> Scores:
        """Scores the network on the test cases, and remembers its answers under that name.

        A model that is saved also answers the validation cases, for its threshold.
        """
        task = task or self.task
        if model in self.saved_models and task.metric and task.metric.has_threshold:
            validation = SiteDataModule(task, [self.index], test_split="validation")
            self.remember(validation_of(model), loops.test(task, validation))
        return self.remember(model, loops.test(task, self.data)).estimates(self.min_cases)

    def remember(self, model: str, predictions: CasePredictions) -> CasePredictions:
        save_weights(self.stored("answers", model), predictions.values)
        return predictions

    def recall(self, model: str, dataset: CaseDataset | None = None) -> CasePredictions:
        answers = load_weights(self.stored("answers", model))
        return self.task.predictions(answers, self.data.test_set if dataset is None else dataset)

    def stored(self, kind: str, model: str) -> Path:
        return self.context.paths.state / kind / f"{model.replace(':', '.')}.safetensors"

    @property
    def _start_file(self) -> Path:
        return self.context.app / start_file(self.context.stage)

    def _nothing_to_train_on(self) -> Exception:
        """Only a cause, which is a fixed phrase, may leave a deployed site."""
        causes = self.index.left_out.most_common(1)
        if causes and not self.context.is_simulated:
            return RunError(f"it has no case to train on (mostly: {causes[0][0]}). Its findings.csv has the fix.")
        first = "".join(f" {issue}" for issue in sorted(self.index.findings, key=lambda issue: not issue.left_out)[:1])
        path = self.context.dataset(self.context.name).path
        return DataError(f"{path}: has no case to train on. Run 'fedscan check' on it.{first}")
