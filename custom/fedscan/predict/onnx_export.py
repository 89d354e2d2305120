"""A model as one ONNX file."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from fedscan.algorithms.fixed_point import Weights
from fedscan.artifacts.model import ModelCard
from fedscan.files import replacing
from fedscan.tasks import trained_task
from fedscan.tasks.segmentation import Segmenter

_USAGE = (
    "Read the image as grey, apply the window and cut any region as 'preprocessing' says, and resize it to "
    "{size}x{size} (area, or bilinear when enlarging). Give it as float32 (N, 1, {size}, {size}) on any scale: the "
    "graph standardises it. Resize 'probability' back bilinearly. Where 'has_lesion' is at least {threshold}, mark "
    "the pixels above half of the highest probability."
)


class _Whole(nn.Module):
    def __init__(self, task: Segmenter) -> None:
        super().__init__()
        self.task = task

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return self.task.forward(image, self.task.study.segmentation.average_flips)


def export_onnx(card: ModelCard, weights: Weights, path: Path) -> None:
    task, size = trained_task(card.study.model_copy(update={"precision": "fp32"}), weights).cpu(), card.study.image_size
    assert isinstance(task, Segmenter)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Whole(task).eval(),
            (torch.rand(2, 1, size, size),),
            input_names=["image"],
            output_names=["probability", "has_lesion"],
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update(
        usage=_USAGE.format(size=size, threshold=task.lesion_threshold),
        preprocessing=card.preprocessing.model_dump_json(),
        classes=",".join(card.classes),
    )
    with replacing(path) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
