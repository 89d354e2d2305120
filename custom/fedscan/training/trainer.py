"""Trains and scores one task on one set of cases. Sites and baselines share this loop."""

import logging
import math
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import lightning
import numpy as np
import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy

from fedscan.artifacts.weights import Weights
from fedscan.data.balancing import Indices, draw_epoch
from fedscan.data.index import DatasetIndex
from fedscan.errors import RunError
from fedscan.metrics.catalogue import catalogue_of, improves
from fedscan.tasks.base import CasePredictions, Task, to_array
from fedscan.tasks.dataset import Batch, CaseDataset

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module=r"lightning\.pytorch")

GENTLE_PACE = 0.2  # For going on from a trained model.


class LocalTrainer:
    def __init__(self, task: Task, surveys: Sequence[DatasetIndex], name: str, is_stopped: Callable[[], bool]) -> None:
        self.task, self._study = task, task.study
        self._surveys, self._name, self._is_stopped = surveys, name, is_stopped
        self.noise_multiplier = 0.0  # Set by whoever keeps the privacy account.

    @cached_property
    def training(self) -> CaseDataset:
        return self.task.balanced(self.task.shelve(CaseDataset.of(self._surveys, "train")))

    @cached_property
    def validation(self) -> list[CaseDataset]:
        """One for each survey."""
        return [self.task.shelve(CaseDataset.of([survey], "validation")) for survey in self._surveys]

    def train_leg(self, leg: int, *, proximal: bool = False) -> float:
        """Legs count from 1 through all the rounds. Pruning starts the optimiser and the schedule again."""
        study = self._study
        dense, whole = study.last_dense_round * study.legs, study.rounds * study.legs
        before, count = (0, dense) if leg <= dense else (dense, whole - dense)
        if leg > dense and not self.task.is_pruned:
            self.task.prune()
        return self.train(leg, ((leg - before - 1) / count, (leg - before) / count), study.epochs, proximal=proximal)

    def train(self, occasion: object, span: tuple[float, float], epochs: int, *, proximal: bool = False) -> float:
        """Trains one span of the schedule, and gives the mean loss. Privacy aside, the occasion sets all chance."""
        task, device = self.task, self.task.device
        task.meet(self._name, self.training)
        seed = zlib.crc32(f"{self._study.seed}/{self._name}/{occasion}".encode())
        torch.manual_seed(seed)
        if self._study.privacy:
            from fedscan.training.privacy import train_privately

            plan = train_privately(task, len(self.training), epochs, self.noise_multiplier)
        else:
            plan = [batch for batches in self._epochs(epochs, np.random.default_rng(seed)) for batch in batches]
        task.span, task.losses = span, []
        task.anchor = [parameter.detach().clone() for parameter in task.parameters()] if proximal else []
        # Naming the environment stops Lightning from taking a hospital's SLURM or MPI variables as orders.
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1,
            strategy=_StayOnDevice(device),
            max_epochs=1,
            barebones=True,
            plugins=[LightningEnvironment()],
        )
        trainer.fit(task.train(), _Batches(self.training, plan, self._is_stopped))
        loss = float(torch.stack(task.losses).mean())
        sums = torch.stack([tensor.sum().float() for tensor in task.state_dict().values()])
        if not (math.isfinite(loss) and sums.isfinite().all()):
            raise RunError("its training gave non-finite values (NaN or infinity). Lower optimizer.learning_rate.")
        return loss

    def train_alone(self) -> None:
        """The whole study with no federation. It ends on the weights that validated best."""
        study, best = self._study, _Best(self)
        self.restore_optimizer({})
        for leg in range(1, study.rounds * study.legs + 1):
            self.train_leg(leg)
            if leg % study.legs == 0 and self.task.is_pruned == bool(study.pruning):
                best.consider()
        self.task.load_weights(best.weights)

    def fine_tune(self, epochs: int) -> None:
        """It ends on the weights that validated best, which may be those that it began with."""
        best = _Best(self)
        best.consider()
        self.restore_optimizer({}, GENTLE_PACE)
        for epoch in range(epochs):
            self.train(epoch + 1, (epoch / epochs, (epoch + 1) / epochs), 1)
            best.consider()
        self.task.load_weights(best.weights)

    def validate(self, *, final: bool = False) -> list[CasePredictions]:
        return [self.task.score(shelf, final=final) for shelf in self.validation]

    def optimizer_state(self) -> Weights:
        state = self.task.optimizer.state_dict()["state"]
        return {f"{index}/{key}": to_array(value) for index, held in state.items() for key, value in held.items()}

    def restore_optimizer(self, saved: Weights, pace: float = 1) -> None:
        optimizer = self.task.optimizer = self.task.new_optimizer(pace)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for name, value in saved.items():
            index, key = name.split("/")
            parameter, tensor = parameters[int(index)], torch.from_numpy(value)
            # Fused optimisers walk a weight and its moments in memory order, so their layouts must match.
            like = torch.empty_like(parameter) if tensor.shape == parameter.shape else tensor.to(parameter.device)
            optimizer.state[parameter][key] = like.copy_(tensor)

    def _epochs(self, epochs: int, random: np.random.Generator) -> Iterator[list[Indices]]:
        """In batches of nearly equal size, so that no last batch is too small for BatchNorm."""
        study, shelf = self._study, self.training
        for _ in range(epochs):
            if shelf.made_up:
                order = random.permutation(len(shelf) + len(shelf.made_up))
                # Generated images take real ones' places, so that extra steps cannot pass for their benefit.
                order = order if study.balance == "smote" else order[: len(shelf)]
            else:
                order = draw_epoch(
                    shelf.kinds, study.balance, study.batch_size, random, background=self.task.background
                )
            order = self.task.epoch_of(order, random)
            batches = np.array_split(order, min(math.ceil(len(order) / study.batch_size), len(order) // 2 or 1))
            yield [np.resize(batch, max(2, len(batch))) for batch in batches]


class _StayOnDevice(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Lightning would move the network and its optimiser to the CPU after every round."""


class _Best:
    def __init__(self, learner: LocalTrainer) -> None:
        self._learner, self._catalogue = learner, catalogue_of(learner.task.study)
        self._merit: float | None = None
        self.weights: Weights = {}

    def consider(self) -> None:
        merit = self._catalogue.merit(scores.means() for scores in self._learner.validate())
        if improves(merit, self._merit):
            self._merit, self.weights = merit, self._learner.task.weights()


class _Batches:
    def __init__(self, shelf: CaseDataset, plan: Sequence[Indices], is_stopped: Callable[[], bool]) -> None:
        self._shelf, self._plan, self._is_stopped = shelf, plan, is_stopped

    def __len__(self) -> int:
        return len(self._plan)

    def __iter__(self) -> Iterator[Batch]:
        for indices in self._plan:
            if self._is_stopped():
                raise RunError("it was asked to stop.")
            yield self._shelf.batch(indices.tolist()) if len(indices) else {}
