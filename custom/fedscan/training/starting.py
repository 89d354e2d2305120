"""A study's starting weights: what a job carries, and how a site fits that to the planned network.

A job is written before its plan is known. It carries the network as it would be for 2D images, and each site lays
whatever fits over its own network, which follows from the seed.
"""

import re
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from safetensors import safe_open
from timm.models import adapt_input_conv

from fedscan.artifacts.model import RUN_ID, load_model
from fedscan.artifacts.weights import Weights, load_weights, save_weights
from fedscan.config.study import Study
from fedscan.errors import ModelError, StudyError
from fedscan.models import build_network, model_file
from fedscan.models._monai import refuse_unknown_args
from fedscan.tasks import build_task, task_kind
from fedscan.tasks.base import Task
from fedscan.tasks.network_module import is_backbone, to_array

_IN_COLOUR = "rgb/"  # Before the name of a pretrained first layer, it marks that layer's form for three channels.
_NETWORK = "network"  # In the file's metadata. A plan that chooses another network has no use for the file.
_RUN = "run"  # Likewise. That of the model in `start_from`.


def write_starting_weights(study: Study, path: Path) -> None:
    """Also makes the checks that need the network, and so cannot be made on the study file alone."""
    kind, inherited = task_kind(study.task), study.model.start_from
    spec = kind.model_card(study, kind.plan(study, {})).network
    card, earlier = load_model(inherited.expanduser()) if inherited else (None, {})
    if monai_network := getattr(model_file(spec.task, spec.name), "MONAI_NETWORK", None):
        refuse_unknown_args(monai_network, spec)
    if monai_network or (card and card.network.spatial_dims == 3):  # Only the plan gives it a shape.
        save_weights(path, earlier, {_RUN: card.run} if card else None)
        return
    task = build_task(study, start=not inherited)
    weights = task.weights()
    if inherited:
        _fitting(earlier, weights, inherited)
    elif spec.channels == 1 and spec.pretrained and not study.sets("colour") and any(map(is_backbone, weights)):
        in_colour = build_network(task.card.network.model_copy(update={"channels": 3}), start=True).state_dict()
        weights |= {
            _IN_COLOUR + name: to_array(tensor)
            for name, tensor in in_colour.items()
            if is_backbone(name) and tensor.shape != weights[name].shape
        }
    if not study.leaves_the_network_open:
        refuse_unfit_network(task)
    save_weights(path, earlier or weights, {_RUN: card.run} if card else {_NETWORK: spec.name})


def starting_weights(task: Task, path: Path) -> Weights:
    """Those that the task's network starts from, whatever it holds now."""
    carried = load_weights(path)
    made_for = _metadata(path).get(_NETWORK)
    spec = task.card.network
    shapes = {name: tensor.shape for name, tensor in task.network.state_dict().items()}
    if made_for and task.preprocessing.takes_volumes:  # Its other layers were set up for 2D images.
        carried = {name: tensor for name, tensor in carried.items() if is_backbone(name.removeprefix(_IN_COLOUR))}
    if made_for == spec.name and shapes == {name: carried[name].shape for name in carried if _IN_COLOUR not in name}:
        return {name: carried[name] for name in shapes}
    fresh = {name: to_array(tensor) for name, tensor in build_network(spec).state_dict().items()}
    if not carried or made_for not in (None, spec.name):
        return fresh
    for name in fresh.keys() & carried.keys():
        carried[name] = _for_channels(name, carried, fresh[name].shape, is_colour=task.preprocessing.colour)
    return fresh | _fitting(carried, fresh, "model.start_from")


def starting_run(path: Path) -> str:
    """The run that trained these weights, if one did. It names a folder, so nothing else passes."""
    run = _metadata(path).get(_RUN, "")
    return run if re.fullmatch(RUN_ID, run) else ""


def refuse_unfit_network(task: Task) -> None:
    """It may leave the task pruned."""
    study = task.study
    if study.wants_batch_norm and not task.batch_norm_names():
        raise StudyError(
            f"{study.model.name} trains no BatchNorm layer for {study.strategy} to keep local. Use fedavg."
        )
    if task.is_validated:
        _refuse_unfit_size(task)
    if study.privacy:
        _refuse_remembering(task)
    if study.pruning:
        task.prune(study.pruning)


def _metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "numpy") as file:
        return file.metadata() or {}


def _for_channels(name: str, carried: Weights, shape: tuple[int, ...], *, is_colour: bool) -> NDArray[Any]:
    """A pretrained first layer, for the planned channels. Those that are no colours each get a share of the grey."""
    tensor = carried[name]
    if not (is_backbone(name) and tensor.ndim == 4 and tensor.shape != shape and tensor.shape[1] in (1, 3)):
        return tensor
    if is_colour and _IN_COLOUR + name in carried:
        return carried[_IN_COLOUR + name]
    grey = adapt_input_conv(1, torch.from_numpy(tensor))
    return (grey.repeat(1, shape[1], 1, 1) / shape[1]).numpy()


def _fitting(carried: Weights, fresh: Weights, source: object) -> Weights:
    """All that fits. A backbone must fit whole, so that none is quietly left random."""
    fitting = {name: carried[name] for name in fresh if name in carried and carried[name].shape == fresh[name].shape}
    backbone = set(filter(is_backbone, fresh))
    is_most = 2 * sum(tensor.size for tensor in fitting.values()) > sum(tensor.size for tensor in fresh.values())
    if not (backbone <= set(fitting) if backbone else is_most):
        raise ModelError(
            f"{source}: does not fit this study's network. Start from an unpruned model with the same backbone, "
            "channels and patch."
        )
    return fitting


@torch.no_grad()
def _refuse_unfit_size(task: Task) -> None:
    spec = task.card.network
    try:
        logits = task.eval().logits(task.example_input()[:1])[0]
    except RuntimeError, AssertionError, ValueError:
        logits = None
    if logits is None or (logits.ndim == 2 + spec.spatial_dims and logits.shape[1:] != (spec.outputs, *spec.size)):
        size, key = "×".join(map(str, spec.size)), "patch_size" if task.study.patch_size else "image_size"
        raise StudyError(
            f"{spec.name} cannot take inputs of {size}, or give {spec.outputs} outputs for them. "
            f"Change '{key}' or the model."
        )


@torch.no_grad()
def _refuse_remembering(task: Task) -> None:
    """Only gradients are noised, so nothing else may learn from an image."""
    before = {name: buffer.clone() for name, buffer in task.network.named_buffers()}
    task.train().run_network(task.example_input())
    if changed := [name for name, buffer in task.network.named_buffers() if not buffer.equal(before[name])]:
        raise StudyError(
            f"{task.card.network.name} keeps statistics of its images in {changed[0]}, which differential privacy "
            "cannot cover. Choose another model."
        )
