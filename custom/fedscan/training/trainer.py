"""Trains one task on one set of cases, a round at a time. Sites and baselines share it."""

import hmac
import math
import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from lightning import Callback

from fedscan.artifacts.weights import Weights
from fedscan.data.balancing import Indices, draw_epoch
from fedscan.errors import RunError
from fedscan.metrics.catalogue import improves
from fedscan.tasks.dataset import Draw
from fedscan.tasks.network_module import to_array
from fedscan.training import loops
from fedscan.training.callbacks import PruneOnce, SeedFit, StopWhenAsked
from fedscan.training.datamodule import SiteDataModule

GENTLE_LR_FACTOR = 0.2  # For going on from a trained model.


class LocalTrainer:
    """The study's schedule over one data module, with an optimiser that can be stored between rounds."""

    def __init__(self, data: SiteDataModule, name: str, is_stopped: Callable[[], bool] = lambda: False) -> None:
        self.data, self.task, self._study = data, data.task, data.task.study
        self._name, self._is_stopped = name, is_stopped
        self.noise_multiplier = 0.0  # Set by whoever keeps the privacy ledger.

    def train_round(self, local_round: int, callbacks: Sequence[Callback] = ()) -> float:
        """Local rounds count from 1 through the run. Pruning starts the optimiser and the schedule again."""
        study = self._study
        dense, whole = study.last_dense_round * study.local_rounds, study.rounds * study.local_rounds
        before, count = (0, dense) if local_round <= dense else (dense, whole - dense)
        pruning = [PruneOnce(study.pruning)] if study.pruning and local_round > dense else []
        span = (local_round - before - 1) / count, (local_round - before) / count
        return self.train(local_round, span, study.epochs, [*pruning, *callbacks])

    def train(
        self, seed_key: object, span: tuple[float, float], epochs: int, callbacks: Sequence[Callback] = ()
    ) -> float:
        """Trains one span of the schedule, and gives the mean loss. Privacy aside, the key sets all chance."""
        task, study = self.task, self._study
        task.setup_site(self._name, self.data.train_set)
        if study.privacy:
            from fedscan.training.privacy import PrivateGradients

            private = PrivateGradients(study.privacy, len(self.data.train_set), study.batch_size, self.noise_multiplier)
            seed, batches, callbacks = secrets.randbits(63), private.batches(epochs), [private, *callbacks]
        else:
            seed = self._seed(seed_key)
            batches = list(self._batches(epochs, np.random.default_rng(seed)))
        seeds = np.random.default_rng([seed, 1])
        self.data.draws = [[Draw(number, int(seeds.integers(2**32))) for number in batch.tolist()] for batch in batches]
        task.span = span
        loss = loops.fit(task, self.data, [*callbacks, SeedFit(seed), StopWhenAsked(self._is_stopped)])
        sums = torch.stack([tensor.sum().float() for tensor in task.state_dict().values()])
        if not (math.isfinite(loss) and sums.isfinite().all()):
            raise RunError("its training gave non-finite values (NaN or infinity). Lower optimizer.learning_rate.")
        return loss

    def train_alone(self) -> None:
        """The whole study with no federation. It ends on the weights that validated best."""
        study, best = self._study, _Best(self.data)
        self.restore_optimizer({})
        for local_round in range(1, study.rounds * study.local_rounds + 1):
            self.train_round(local_round)
            if local_round % study.local_rounds == 0 and self.task.is_pruned == bool(study.pruning):
                best.consider()
        self.task.load_weights(best.weights)

    def fine_tune(self, epochs: int) -> None:
        """It ends on the weights that validated best, which may be those that it began with."""
        best = _Best(self.data)
        best.consider()
        self.restore_optimizer({}, GENTLE_LR_FACTOR)
        for epoch in range(epochs):
            self.train(epoch + 1, (epoch / epochs, (epoch + 1) / epochs), 1)
            best.consider()
        self.task.load_weights(best.weights)

    def optimizer_state(self) -> Weights:
        state = self.task.optimizer.state_dict()["state"] if self.task.optimizer else {}
        return {f"{index}/{key}": to_array(value) for index, held in state.items() for key, value in held.items()}

    def restore_optimizer(self, saved: Weights, lr_factor: float = 1) -> None:
        optimizer = self.task.optimizer = self.task.new_optimizer(lr_factor)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for name, value in saved.items():
            index, key = name.split("/")
            parameter, tensor = parameters[int(index)], torch.from_numpy(value)
            # Fused optimisers walk a weight and its moments in memory order, so their layouts must match.
            like = torch.empty_like(parameter) if tensor.shape == parameter.shape else tensor.to(parameter.device)
            optimizer.state[parameter][key] = like.copy_(tensor)

    def _seed(self, key: object) -> int:
        """A deployed site's secret keeps two jobs with one seed from being subtracted."""
        name = f"{self._study.seed}/{self._name}/{key}".encode()
        return (
            int.from_bytes(hmac.digest(secret, name, "sha256")[:8]) >> 1
            if (secret := self.data.secret)
            else zlib.crc32(name)
        )

    def _batches(self, epochs: int, random: np.random.Generator) -> Iterator[Indices]:
        """Of nearly equal size, so that no last batch is too small for BatchNorm."""
        study, dataset = self._study, self.data.train_set
        for _ in range(epochs):
            if dataset.synthetic:
                order = random.permutation(len(dataset) + len(dataset.synthetic))
                # Generated images take real ones' places, so that extra steps cannot pass for their benefit.
                order = order if study.balance == "smote" else order[: len(dataset)]
            else:
                order = draw_epoch(
                    dataset.kinds, study.balance, study.batch_size, random, background=self.task.background
                )
            order = self.task.epoch_of(order, random)
            for batch in np.array_split(order, min(math.ceil(len(order) / study.batch_size), len(order) // 2 or 1)):
                yield np.resize(batch, max(2, len(batch)))


class _Best:
    """The weights that have validated best. Pooled sites are scored one by one, as in the federation."""

    def __init__(self, data: SiteDataModule) -> None:
        self._task = data.task
        self._sites = [data] if len(data.indexes) == 1 else [SiteDataModule(data.task, [each]) for each in data.indexes]
        self._score: float | None = None
        self.weights: Weights = {}

    def consider(self) -> None:
        score = self._task.catalogue.selection_score(loops.validate(self._task, site).means() for site in self._sites)
        if improves(score, self._score):
            self._score, self.weights = score, self._task.weights()
