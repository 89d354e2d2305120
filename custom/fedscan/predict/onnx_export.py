"""A model as one ONNX file."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedscan.artifacts.model import ModelCard
from fedscan.artifacts.weights import Weights
from fedscan.files import replacing
from fedscan.tasks import trained_task
from fedscan.tasks.base import Task
from fedscan.tasks.hardware import use_gpus

_INPUT = (
    "Read the image as {channels}, apply the window and cut any region as 'preprocessing' says, and resize it to "
    "{size}x{size} (area, or bilinear when enlarging). Give it as float32 (N, channels, {size}, {size}) on any scale: "
    "the graph standardises it. "
)
_OUTPUTS = {
    "segmentation": (
        ["probability", "has_lesion"],
        "Resize 'probability' back bilinearly. Where 'has_lesion' is at least {threshold}, mark the pixels above half "
        "of the highest probability.",
    ),
    "classification": (["probabilities"], "'probabilities' has a column for each of 'classes'."),
    "detection": (
        ["corners", "probabilities"],
        "Both outputs are (N, view, candidate, ...). 'corners' is x0, y0, x1, y1 from 0 to 1. Suppress overlapping "
        "candidates across views and classes.",
    ),
}


class _Whole(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.members = task, nn.ModuleList(getattr(task, "ensemble", ()))

    def forward(self, image: Tensor) -> Any:
        return self.task(image)


def export_onnx(card: ModelCard, weights: Weights, path: Path) -> None:
    study, (outputs, usage) = card.study.model_copy(update={"precision": "fp32"}), _OUTPUTS[card.study.task]
    use_gpus([])
    task = trained_task(card.model_copy(update={"study": study}), weights)
    use_gpus(None)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Whole(task).eval(),
            (torch.rand(2, study.channels, study.image_size, study.image_size),),
            input_names=["image"],
            output_names=outputs,
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    facts = {"channels": card.preprocessing.channels, "threshold": getattr(task, "lesion_threshold", None)}
    program.model.metadata_props.update(
        usage=(_INPUT + usage).format(size=study.image_size, **facts),
        preprocessing=card.preprocessing.model_dump_json(),
        classes=",".join(card.classes),
    )
    with replacing(path) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
