"""A study's starting weights, and the checks that need its network and so cannot be made on the file alone."""

from pathlib import Path

import torch

from fedscan.artifacts.model import load_model
from fedscan.artifacts.weights import Weights
from fedscan.config.study import Study
from fedscan.errors import ModelError, StudyError
from fedscan.tasks import build_task
from fedscan.tasks.base import Task


def starting_weights(study: Study) -> Weights:
    task = build_task(study, start=not study.model.start_from)
    weights = task.weights()
    if study.model.start_from:
        weights |= _inherited(study.model.start_from, weights)
    if study.strategy == "fedbn" and not task.batch_norm_names():
        raise StudyError(f"{study.model.name} trains no BatchNorm layer for fedbn to keep local. Use fedavg.")
    if study.task == "classification":
        _refuse_unfit_size(task)
    if study.privacy:
        _refuse_remembering(task)
    if study.pruning:
        task.prune()
    return weights


def _inherited(folder: Path, fresh: Weights) -> Weights:
    """All that fits. A backbone must fit whole, so that none is quietly left random."""
    card, earlier = load_model(folder.expanduser())
    fitting = {name: earlier[name] for name in fresh if name in earlier and earlier[name].shape == fresh[name].shape}
    backbone = {name for name in fresh if name.startswith("encoder.")}
    is_most = 2 * sum(tensor.size for tensor in fitting.values()) > sum(tensor.size for tensor in fresh.values())
    if not (backbone <= set(fitting) if backbone else is_most):
        raise ModelError(
            f"{folder}: is a {'pruned ' * bool(card.study.pruning)}{card.network.backbone or card.network.name}, and "
            "does not fit this study's network. Start from an unpruned model with the same backbone and colours."
        )
    return fitting


@torch.no_grad()
def _refuse_unfit_size(task: Task) -> None:
    study = task.study
    try:
        task.eval().run_network(torch.zeros(1, study.channels, study.image_size, study.image_size))
    except (RuntimeError, AssertionError):
        raise StudyError(
            f"{study.model.name} cannot take images of {study.image_size} px. Raise 'image_size'."
        ) from None


@torch.no_grad()
def _refuse_remembering(task: Task) -> None:
    """Only gradients are noised, so nothing else may learn from an image."""
    before = {name: buffer.clone() for name, buffer in task.network.named_buffers()}
    task.train().run_network(torch.rand(2, task.study.channels, task.study.image_size, task.study.image_size))
    for name in (name for name, buffer in task.network.named_buffers() if not buffer.equal(before[name])):
        raise StudyError(
            f"{task.study.model.name} keeps statistics of its images in {name}, which differential privacy cannot "
            "cover. Choose another model."
        )
