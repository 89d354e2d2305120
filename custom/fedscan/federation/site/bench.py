"""A site's data, network and stored state for one stage of a study."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fedscan.artifacts.checkpoints import Checkpoints
from fedscan.artifacts.model import ModelCard, save_model
from fedscan.artifacts.weights import Weights, load_weights, save_weights
from fedscan.data.index import DatasetIndex
from fedscan.data.manifest import write_findings, write_manifest
from fedscan.errors import DataError
from fedscan.federation.job import start_file
from fedscan.federation.messages import Reply
from fedscan.federation.place import Place
from fedscan.federation.site.account import Account
from fedscan.federation.site.ledger import refuse_changes
from fedscan.layouts import index_dataset
from fedscan.metrics.estimates import Scores
from fedscan.tasks import build_task
from fedscan.tasks.base import CasePredictions
from fedscan.tasks.dataset import CaseDataset
from fedscan.tasks.hardware import use_gpus, use_threads
from fedscan.training.trainer import LocalTrainer

_LOCAL = "local/"  # Marks the network's tensors among the optimiser's in a checkpoint.


class Answer(NamedTuple):
    reply: Reply
    weights: Weights | None = None


class Bench:
    def __init__(self, place: Place, is_stopped: Callable[[], bool]) -> None:
        self.place, self.is_stopped = place, is_stopped
        self.min_cases = place.policy.min_cases
        self.study = study = place.stage.study
        use_threads(place.threads)
        use_gpus(None if place.is_simulated else place.site_file.gpus)
        self.task = build_task(study)
        self.survey = self.survey_of(place.name)
        write_findings(place.results / "findings.csv", self.survey.findings)
        self.training_cases = len(self.survey.of_split("train"))
        if not self.training_cases:
            first = "".join(f" {issue}" for issue in self.survey.findings[:1])
            raise DataError(
                f"{place.dataset(place.name).path}: has no case to train on. Run 'fedscan check' on it.{first}"
            )
        self.checkpoints = Checkpoints(place.state)  # One for each leg.
        refuse_changes(place.state / "run.json", study, self.survey, has_trained=bool(self.checkpoints.rounds()))
        write_manifest(place.results / "manifest.csv", self.survey.cases)
        self.learner = LocalTrainer(self.task, [self.survey], place.name, is_stopped)
        self.account = Account(place, self.training_cases) if study.privacy else None
        self._leg_in_memory: int | None = None
        if not place.job.preflight:
            self.restore(0, {})

    @cached_property
    def test_shelf(self) -> CaseDataset:
        return self.task.shelve(CaseDataset.of([self.survey], "test", self.place.secret))

    def survey_of(self, site: str) -> DatasetIndex:
        return index_dataset(self.place.dataset(site), self.study, self.task)

    def starting_weights(self) -> Weights:
        return load_weights(self.place.app / start_file(self.place.stage))

    def restore(self, leg: int, average: Weights) -> None:
        """Becomes the site as it stood after that leg, with the average laid over it."""
        task, last_dense = self.task, self.study.last_dense_round * self.study.legs
        if (held := self.last_held(leg)) != self._leg_in_memory:
            saved = self.checkpoints.tensors(held) if held else {}
            local = {name.removeprefix(_LOCAL): saved.pop(name) for name in list(saved) if name.startswith(_LOCAL)}
            task.load_weights(self.starting_weights())
            if held > last_dense:
                task.prune()  # For the shape, which does not depend on the weights.
            task.load_weights(local, partial=True)
            self.learner.restore_optimizer(saved)
            self._leg_in_memory = held
        if leg > last_dense and not task.is_pruned:  # It was absent when the others pruned.
            task.prune()
        task.take_in(average)

    def become(self, weights: Weights) -> None:
        """Leaves the run's own course. The weights need not hold a frozen backbone."""
        self.stray()
        frozen = (
            {n: w for n, w in self.starting_weights().items() if n.startswith("encoder.")}
            if self.task.frozen_layers()
            else {}
        )
        self.task.load_weights(frozen | weights)

    def stray(self) -> None:
        """Says that the network is no longer as any checkpoint has it."""
        self._leg_in_memory = None

    def save_checkpoint(self, leg: int) -> None:
        local = {_LOCAL + name: tensor for name, tensor in self.task.local_weights().items()}
        self.checkpoints.save(leg, self.learner.optimizer_state() | local)
        self._leg_in_memory = leg

    def last_held(self, leg: int) -> int:
        return max((held for held in self.checkpoints.rounds() if held <= leg), default=0)

    def save_model(self, folder: Path, weights: Weights | None = None) -> None:
        card = ModelCard.of(self.study, synthetic=self.place.job.is_synthetic)
        if self.study.task == "generation" and self.study.generation.share == "embeddings":
            card.only_site = self.place.name
        save_model(folder, card, weights or self.task.weights())

    def test(self, model: str) -> Scores:
        """Scores the network on the test cases, and remembers its answers under that name."""
        return self.remember(model, self.task.score(self.test_shelf, final=True)).estimates(self.min_cases)

    def remember(self, model: str, evidence: CasePredictions) -> CasePredictions:
        save_weights(self.stored("answers", model), evidence.values)
        return evidence

    def recall(self, model: str, shelf: CaseDataset | None = None) -> CasePredictions:
        answers = load_weights(self.stored("answers", model))
        return self.task.evidence(answers, self.test_shelf if shelf is None else shelf)

    def stored(self, kind: str, model: str) -> Path:
        return self.place.state / kind / f"{model.replace(':', '.')}.safetensors"
