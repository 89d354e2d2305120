"""Trains and scores one task on one set of cases. Sites and baselines share this loop."""

import logging
import math
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence

import lightning
import numpy as np
import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from torch import Tensor

from fedscan.algorithms.fixed_point import Weights
from fedscan.data.examine import Examined
from fedscan.data.survey import Survey
from fedscan.errors import RunError
from fedscan.metrics.catalogue import across_sites, improves, merit
from fedscan.metrics.estimates import CaseScores
from fedscan.tasks.base import Task, to_array

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module=r"lightning\.pytorch")

_SCORING_BATCH = 16
_Stored = tuple[Survey, Examined]


class Learner:
    def __init__(self, task: Task, surveys: Sequence[Survey], name: str, is_stopped: Callable[[], bool]) -> None:
        self.task = task
        self._name = name
        self._is_stopped = is_stopped
        self._train = [(survey, item) for survey in surveys for item in survey.of_split("train")]
        self._validation = [[(survey, item) for item in survey.of_split("validation")] for survey in surveys]

    def train_round(self, number: int, *, of: int, epochs: int, proximal: bool = False) -> float:
        """Trains one stretch of the schedule, and gives the mean loss. All randomness follows from its arguments."""
        task = self.task
        seed = zlib.crc32(f"{task.study.seed}/{self._name}/{number}".encode())
        torch.manual_seed(seed)
        task.span, task.losses = ((number - 1) / of, number / of), []
        task.anchor = [parameter.detach().clone() for parameter in task.parameters()] if proximal else []
        device = task.device
        # Naming the environment stops Lightning from taking a hospital's SLURM or MPI variables as orders.
        trainer = lightning.Trainer(
            accelerator=device.type, devices=1, max_epochs=1, barebones=True, plugins=[LightningEnvironment()]
        )
        trainer.fit(task.train(), _Batches(self._train, task.study.batch_size, epochs, seed, self._is_stopped))
        task.to(device)  # Lightning hands a module back on the CPU.
        loss = float(torch.stack(task.losses).mean())
        if not (math.isfinite(loss) and all(tensor.sum().isfinite() for tensor in task.state_dict().values())):
            raise RunError("its training gave non-finite values (NaN or infinity). Lower optimizer.learning_rate.")
        return loss

    def train_and_keep_best(self, rounds: int, *, epochs: int, pace: float = 1, start_counts: bool = False) -> None:
        """Trains with no federation, at `pace` times the study's rate, and ends on the weights that validated best."""
        self.restore_optimizer({}, pace)
        best, best_merit = self.task.weights(), self._merit() if start_counts else None
        for number in range(1, rounds + 1):
            self.train_round(number, of=rounds, epochs=epochs)
            if improves(candidate := self._merit(), best_merit):
                best, best_merit = self.task.weights(), candidate
        self.task.load_weights(best)

    def validate(self) -> list[CaseScores]:
        """One for each survey."""
        return [self._score(cases) for cases in self._validation]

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

    def _merit(self) -> float | None:
        return merit(across_sites(scores.means() for scores in self.validate()))

    @torch.no_grad()
    def _score(self, cases: Sequence[_Stored]) -> CaseScores:
        self.task.eval()
        batches = (_stack(cases[start : start + _SCORING_BATCH]) for start in range(0, len(cases), _SCORING_BATCH))
        rows = [row for batch in batches for row in self.task.score_samples(batch)]
        return CaseScores.from_rows(rows, [item.case.group for _, item in cases])


class _Batches:
    """Shuffled epochs in batches of nearly equal size, so that no last batch is too small for BatchNorm."""

    def __init__(self, cases: Sequence[_Stored], size: int, epochs: int, seed: int, is_stopped: Callable[[], bool]):
        random, count = np.random.default_rng(seed), math.ceil(len(cases) / size)
        orders = (random.permutation(len(cases)) for _ in range(epochs))
        self._batches = [batch for order in orders for batch in np.array_split(order, min(count, len(cases) // 2 or 1))]
        self._cases = cases
        self._is_stopped = is_stopped

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Tensor]:
        for batch in self._batches:
            if self._is_stopped():
                raise RunError("it was asked to stop.")
            yield _stack([self._cases[index] for index in np.resize(batch, max(2, len(batch))).tolist()])


def _stack(cases: Sequence[_Stored]) -> Tensor:
    return torch.from_numpy(np.stack([survey.sample(item) for survey, item in cases]))
