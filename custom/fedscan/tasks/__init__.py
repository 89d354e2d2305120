"""One package for each kind of problem, with a `TASK`. Only its LightningModule imports PyTorch."""

from typing import TYPE_CHECKING

from fedscan import registry
from fedscan.artifacts.model import ModelCard
from fedscan.artifacts.plan import Plan
from fedscan.artifacts.weights import Weights
from fedscan.config.study import Study
from fedscan.tasks.kind import TaskKind

if TYPE_CHECKING:
    from fedscan.tasks.base import Task


def task_kind(name: str) -> TaskKind:
    kind: TaskKind = registry.load(__name__, name).TASK
    return kind


def build_task(study: Study, plan: Plan | None = None, *, start: bool = False) -> Task:
    """A module to train. With no plan it is for 2D images, and with `start` its backbone is pretrained."""
    kind = task_kind(study.task)
    plan = plan or kind.plan(study, {})
    card = kind.model_card(study, plan)
    return kind.module_for(card)(card, study.planned(plan.settings), start=start)


def trained_task(card: ModelCard, weights: Weights) -> Task:
    """A module that is ready to predict with, and no longer to train."""
    task = task_kind(card.task).module_for(card)(card)
    task.deploy(weights)
    return task.eval()
