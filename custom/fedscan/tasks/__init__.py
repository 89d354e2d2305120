"""One Lightning module for each kind of problem, and the loop that trains it at a site."""

from fedscan import registry
from fedscan.artifacts.model import ModelCard
from fedscan.artifacts.weights import Weights
from fedscan.config.study import Study
from fedscan.tasks.base import Task
from fedscan.tasks.hardware import reuse_freed_memory


def build_task(study: Study, *, start: bool = False) -> Task:
    """With `start`, the network has the study's starting weights. Without it, the caller loads some."""
    task: Task = registry.load(__name__, study.task).TASK(study, start=start)
    return task


def trained_task(card: ModelCard, weights: Weights) -> Task:
    """Ready to predict with, and no longer to train."""
    reuse_freed_memory()
    task = build_task(card.study)
    task.threshold = card.threshold
    task.deploy(weights)
    return task.eval()
