"""What a site does at each step of a study. Each step can be the first of a new process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedscan.algorithms.fixed_point import Weights
from fedscan.artifacts.checkpoints import Checkpoints
from fedscan.artifacts.gallery import GALLERY_FILE, Gallery
from fedscan.artifacts.model import (
    GLOBAL_MODEL,
    OWN_MODEL,
    ModelCard,
    global_model_in,
    load_model,
    load_weights,
    save_model,
    save_weights,
)
from fedscan.artifacts.results import GLOBAL, OWN, POOLED, RESULTS_FILE, alone
from fedscan.data.manifest import write_findings, write_manifest
from fedscan.data.survey import Survey
from fedscan.errors import DataError, RunError
from fedscan.federation.census import take_census
from fedscan.federation.job import START_FILE
from fedscan.federation.ledger import refuse_changes
from fedscan.federation.messages import Order, Reply
from fedscan.federation.place import Place
from fedscan.layouts import survey_dataset
from fedscan.metrics.estimates import CaseScores, Scores
from fedscan.tasks import build_task
from fedscan.tasks.hardware import use_threads
from fedscan.tasks.learner import Learner

_LOCAL = "local/"  # Marks BatchNorm among the optimiser's tensors in a checkpoint.
_FINE_TUNING_PACE = 0.2


@dataclass(frozen=True, slots=True)
class Answer:
    reply: Reply
    weights: Weights | None = None


class Site:
    def __init__(self, place: Place, is_stopped: Callable[[], bool]) -> None:
        self._place, self._policy, self._is_stopped = place, place.policy, is_stopped
        self._study = study = place.job.study
        use_threads(place.threads)
        self._task = build_task(study)
        self._survey = self._survey_of(place.name)
        write_findings(place.results / "findings.csv", self._survey.findings)
        if not self._survey.of_split("train"):
            first = "".join(f" {finding}" for finding in self._survey.findings[:1])
            raise DataError(
                f"{place.dataset(place.name).path}: has no case to train on. Run 'fedscan check' on it.{first}"
            )
        self._checkpoints = Checkpoints(place.state)
        refuse_changes(place.state / "run.json", study, self._survey, has_trained=bool(self._checkpoints.rounds()))
        write_manifest(place.results / "manifest.csv", self._survey.cases)
        self._learner = Learner(self._task, [self._survey], place.name, is_stopped)
        self._test_cases = [item.case for item in self._survey.of_split("test")]
        self._round_in_memory: int | None = None
        self.batch_norm_names = self._task.batch_norm_names()
        self.training_cases = len(self._survey.of_split("train"))

    def join(self, order: Order, _: Weights) -> Answer:
        census = take_census(self._survey, self._study, self._policy.min_cases)
        held = self._checkpoints.rounds()
        return Answer(Reply(census=census, held_rounds=held, shares_own_model=self._policy.share_own_model))

    def validate(self, order: Order, average: Weights) -> Answer:
        """Scores the average that was received, before any local training."""
        self._checkpoints.keep_only({self._last_held(number) for number in order.keep_rounds})
        self._restore(order.round - 1, average)
        return Answer(
            Reply(validation=self._learner.validate()[0].means(self._policy.min_cases) if order.round > 1 else None)
        )

    def train(self, order: Order, average: Weights) -> Answer:
        study = self._study
        reply = self.validate(order, average).reply
        self._round_in_memory = None
        loss = self._learner.train_round(
            order.round, of=study.rounds, epochs=study.epochs, proximal=study.strategy == "fedprox"
        )
        weights = self._task.weights()
        local = {_LOCAL + name: weights[name] for name in self.batch_norm_names}
        self._checkpoints.save(order.round, self._learner.optimizer_state() | local)
        self._round_in_memory = order.round
        reply.loss = loss if self.training_cases >= self._policy.min_cases else None
        return Answer(reply, weights)

    def average_norms(self, order: Order, average: Weights) -> Answer:
        """Under FedBN, gives the kept round's BatchNorm for one final average."""
        self._restore(order.round, average)
        weights = self._task.weights()
        save_weights(self._place.state / f"kept-{order.round}.safetensors", weights)
        return Answer(Reply(), {name: weights[name] for name in self.batch_norm_names})

    def test(self, order: Order, average: Weights) -> Answer:
        study, task = self._study, self._task
        self._round_in_memory = None
        kept = load_weights(self._place.state / f"kept-{order.round}.safetensors") if study.strategy == "fedbn" else {}
        models = {}
        if kept or study.fine_tune_epochs:
            task.load_weights(kept | average)
            self._save_model(GLOBAL_MODEL)
            models[GLOBAL] = self._test_scores()
        task.load_weights(kept or average)
        if study.fine_tune_epochs:
            self._learner.train_and_keep_best(
                study.fine_tune_epochs, epochs=1, pace=_FINE_TUNING_PACE, start_counts=True
            )
        self._save_model(OWN_MODEL)
        scores = task.score_cases(self._test_cases)
        save_weights(self._place.state / "test-scores.safetensors", dict(scores.values))
        findings = [str(finding) for finding in self._survey.findings]
        pictures = task.illustrate(self._test_cases, scores)
        Gallery(site=self._place.name, findings=findings, pictures=pictures).write(self._place.results / GALLERY_FILE)
        return Answer(Reply(models=models | {OWN: scores.estimates(self._policy.min_cases)}))

    def train_alone(self, order: Order, _: Weights) -> Answer:
        name, simulation = self._place.name, self._place.job.simulation
        by_itself = self._train_baseline(alone(name), self._learner)
        federated = CaseScores(load_weights(self._place.state / "test-scores.safetensors"), by_itself.groups)
        reply = Reply(
            models={alone(name): by_itself.estimates(self._policy.min_cases)},
            gain=federated.gain_over(by_itself, self._policy.min_cases),
        )
        if simulation and order.chosen == name:
            pool = Learner(
                self._task, [self._survey_of(site) for site in sorted(simulation.sites)], POOLED, self._is_stopped
            )
            reply.models[POOLED] = self._train_baseline(POOLED, pool).estimates()
        return Answer(reply)

    def share(self, order: Order, _: Weights) -> Answer:
        if not self._policy.share_own_model:
            raise RunError("its policy does not share its own model (share_own_model).")
        return Answer(Reply(), load_weights(self._baseline_path(order.model)))

    def score(self, order: Order, weights: Weights) -> Answer:
        self._round_in_memory = None
        self._task.load_weights(weights)
        return Answer(Reply(models={order.model: self._test_scores()}))

    def close(self, order: Order, _: Weights) -> Answer:
        from fedscan.report.page import write_report  # Plotting is slow to import, and only this step needs it.

        assert order.results is not None
        order.results.write(self._place.results / RESULTS_FILE)
        write_report(self._place.results)
        is_releasing = self._study.release_model and order.chosen == self._place.name
        return Answer(Reply(), load_model(global_model_in(self._place.results))[1] if is_releasing else None)

    def starting_weights(self) -> Weights:
        return load_weights(self._place.app / START_FILE)

    def _restore(self, number: int, average: Weights) -> None:
        """Becomes the site as it stood after that round, with the average laid over it."""
        if (held := self._last_held(number)) != self._round_in_memory:
            saved = self._checkpoints.tensors(held) if held else {}
            local = {name.removeprefix(_LOCAL): saved.pop(name) for name in list(saved) if name.startswith(_LOCAL)}
            self._task.load_weights(self.starting_weights() | local)
            self._learner.restore_optimizer(saved)
            self._round_in_memory = held
        self._task.load_weights(average, partial=True)

    def _last_held(self, number: int) -> int:
        return max((held for held in self._checkpoints.rounds() if held <= number), default=0)

    def _train_baseline(self, model: str, learner: Learner) -> CaseScores:
        self._round_in_memory = None
        self._task.load_weights(self.starting_weights())
        learner.train_and_keep_best(self._study.rounds, epochs=self._study.epochs)
        save_weights(self._baseline_path(model), self._task.weights())
        return self._task.score_cases(self._test_cases)

    def _baseline_path(self, model: str) -> Path:
        return self._place.state / f"{POOLED if model == POOLED else 'alone'}.safetensors"

    def _survey_of(self, site: str) -> Survey:
        return survey_dataset(self._place.dataset(site), self._study, self._task)

    def _test_scores(self) -> Scores:
        return self._task.score_cases(self._test_cases).estimates(self._policy.min_cases)

    def _save_model(self, folder: str) -> None:
        card = ModelCard.of(self._study, synthetic=self._place.job.is_synthetic)
        save_model(self._place.results / folder, card, self._task.weights())
