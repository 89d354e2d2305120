"""One file for each network. The file's name is the one that a study gives as `model.name`.

A model file has `build(study, start) -> nn.Module`, and `TASK` if that is not segmentation. docs/models.md says what
each task's network takes and gives. Whatever lies under its `encoder` attribute is its backbone.
"""

import importlib

from torch import nn

from fedscan import registry
from fedscan.config.study import Study
from fedscan.errors import StudyError


def build_network(study: Study, *, start: bool = False) -> nn.Module:
    """With `start`, pretrained weights are fetched. Without it nothing is downloaded, and the caller loads weights."""
    module = importlib.import_module(registry.model_module(study.task, study.model.name))
    if (task := getattr(module, "TASK", "segmentation")) != study.task:
        raise StudyError(f"{study.model.name} is a network for {task}, and the task is {study.task}. Change one.")
    network: nn.Module = module.build(study, start)
    return network
