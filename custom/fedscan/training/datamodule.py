"""A site's data for Lightning."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from fedscan.data.index import DatasetIndex
from fedscan.tasks.base import Task
from fedscan.tasks.dataset import CaseDataset, Draw, collate

_THREADS_A_WORKER, _MOST_WORKERS = 4, 8


class SiteDataModule(LightningDataModule):
    """The splits of one dataset, or of several pooled, as a task prepares them. Each is prepared when first used."""

    def __init__(
        self,
        task: Task,
        indexes: Sequence[DatasetIndex],
        *,
        secret: bytes = b"",
        test_split: str | None = "test",
        workers: int | None = None,
    ) -> None:
        super().__init__()
        self.task, self.indexes, self.secret, self._test_split = task, indexes, secret, test_split
        self.workers = _useful_workers(task) if workers is None else workers
        self.draws: Sequence[Sequence[Draw]] = ()  # The batches of the next `fit`.

    @cached_property
    def train_set(self) -> CaseDataset:
        return self.task.balanced(self.task.dataset(self.indexes, "train"))

    @cached_property
    def validation_set(self) -> CaseDataset:
        return self.task.dataset(self.indexes, "validation")

    @cached_property
    def test_set(self) -> CaseDataset:
        return self.task.dataset(self.indexes, self._test_split, self.secret)

    def prepare_splits(self) -> list[CaseDataset]:
        """Fills the cache now, and not in the first round."""
        return [self.train_set, self.validation_set]

    def train_dataloader(self) -> DataLoader[Any]:
        return _loader(self.train_set, self.draws, self.workers)

    def val_dataloader(self) -> DataLoader[Any]:
        return _loader(self.validation_set, self.validation_set.in_order(self.task.scoring_batch))

    def test_dataloader(self) -> Iterable[Any]:
        own = self.task.test_batches(self.test_set)
        return _loader(self.test_set, self.test_set.in_order(self.task.scoring_batch)) if own is None else iter(own)


def _loader(dataset: CaseDataset, batches: Sequence[Sequence[Any]], workers: int = 0) -> DataLoader[Any]:
    # Without a generator of its own, a loader would draw from the one that augments and drops out.
    return DataLoader(
        dataset,
        batch_sampler=batches,  # type: ignore[arg-type]
        collate_fn=collate,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),
    )


def _useful_workers(task: Task) -> int:
    """Only patches take work to draw, and a worker helps only if the network leaves it a core."""
    threads = torch.get_num_threads()
    spare = threads - 1 if task.device.type == "cuda" else threads // _THREADS_A_WORKER
    return min(spare, _MOST_WORKERS) if task.preprocessing.takes_volumes else 0
