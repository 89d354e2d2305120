"""Runs a task through Lightning's Trainer: fitting, validating and testing."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy

from fedscan.metrics.estimates import columns_of
from fedscan.tasks.base import CasePredictions, Rows, Task
from fedscan.training.datamodule import SiteDataModule

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module=r"lightning\.pytorch")


def fit(task: Task, data: SiteDataModule, callbacks: Sequence[Callback]) -> float:
    """Trains on the module's `draws`, and gives the mean loss."""
    trainer = _trainer(task, callbacks, gradient_clip_val=task.study.optimizer.max_gradient_norm)
    trainer.fit(task.train(), datamodule=data)
    return float(trainer.callback_metrics.get("loss", 0))


def validate(task: Task, data: SiteDataModule) -> CasePredictions:
    collector = _CollectRows()
    if task.is_validated and len(data.validation_set):
        _trainer(task, [collector]).validate(task, datamodule=data, verbose=False)
    return task.predictions(columns_of(collector.rows), data.validation_set)


def test(task: Task, data: SiteDataModule) -> CasePredictions:
    """Cases are answered just as `predict` would."""
    collector = _CollectRows()
    if len(data.test_set) or not task.is_validated:
        _trainer(task, [collector]).test(task, datamodule=data, verbose=False)
    return task.predictions(columns_of(collector.rows), data.test_set)


def _trainer(task: Task, callbacks: Sequence[Callback], **options: Any) -> Trainer:
    return Trainer(
        accelerator=task.device.type,
        devices=1,
        strategy=_StayOnDevice(task.device),
        max_epochs=1,
        callbacks=list(callbacks),
        limit_val_batches=0 if options else None,  # A round validates the average, before it trains.
        # Naming the environment stops Lightning from taking a hospital's SLURM or MPI variables as orders.
        plugins=[LightningEnvironment()],
        inference_mode=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


class _StayOnDevice(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Lightning would move the network and its optimiser to the CPU after every round."""


class _CollectRows(Callback):
    def __init__(self) -> None:
        self.rows: Rows = []

    def on_validation_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, *_: Any) -> None:
        self.rows += outputs

    def on_test_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, *_: Any) -> None:
        self.rows += outputs
