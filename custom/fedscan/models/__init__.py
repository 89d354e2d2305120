"""One file for each network. The file's name is the one that a study gives as `model.name`.

A model file has `build(spec, start) -> nn.Module`, `TASK` if that is not segmentation, and `SPATIAL_DIMS` if it takes
more than 2D images. docs/models.md says what each task's network takes and gives. Whatever lies under its `encoder`
attribute is its backbone.
"""

import importlib
from types import ModuleType

import torch
from torch import nn

from fedscan import registry
from fedscan.config.model_spec import ModelSpec
from fedscan.errors import StudyError

BACKBONE = "encoder"  # The attribute that holds it.
_RARE_LOGIT = -3.0


def build_network(spec: ModelSpec, *, start: bool = False) -> nn.Module:
    """With `start`, pretrained weights are fetched. Without it nothing is downloaded, and the rest follow the seed."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(spec.seed)
        network: nn.Module = model_file(spec.task, spec.name).build(spec, start)
    if spec.spacing_mm:
        _expect_background(network, spec)
    if spec.frozen:
        if not hasattr(network, BACKBONE):
            raise StudyError(f"{spec.name} has no backbone to freeze. Remove 'model.frozen'.")
        network.get_submodule(BACKBONE).requires_grad_(False)
    if spec.is_private:
        from fedscan.models._norms import without_batch_norm

        return without_batch_norm(network, spec)
    return network


@torch.no_grad()
def _expect_background(network: nn.Module, spec: ModelSpec) -> None:
    """Structures fill little of a volume. A last layer that starts out knowing so saves the first rounds."""
    last = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.Conv3d) and layer.out_channels == spec.outputs
    ]
    for layer in last[-1:]:
        if layer.bias is not None:
            layer.bias[-len(spec.classes) :] = _RARE_LOGIT


def spatial_dims_of(task: str, name: str) -> list[int]:
    return list(getattr(model_file(task, name), "SPATIAL_DIMS", [2]))


def takes_any_shape(spec: ModelSpec) -> bool:
    """Whether it is sure to take any multiple of its patch's coarsest cell. Its file says which argument ends that."""
    argument = getattr(model_file(spec.task, spec.name), "DEPTH_ARGUMENT", None)
    return argument is not None and argument not in spec.args


def model_file(task: str, name: str) -> ModuleType:
    module = importlib.import_module(registry.model_module(task, name))
    if (own_task := getattr(module, "TASK", "segmentation")) != task:
        raise StudyError(f"{name} is a network for {own_task}, and the task is {task}. Change one.")
    return module
