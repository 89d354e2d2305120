"""A model as one ONNX file."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedscan.artifacts.model import ModelCard
from fedscan.artifacts.weights import Weights
from fedscan.config.preprocessing import Patches, Window
from fedscan.files import replacing
from fedscan.tasks import trained_task
from fedscan.tasks.base import Task
from fedscan.tasks.hardware import use_gpus

_PICTURE = (
    "Read the image as {channels}. As 'preprocessing' says, apply the window, black out what lies beyond an "
    "ultrasound's regions, and cut any region. Resize it to {size} (area, or bilinear when enlarging). "
    "Give it as float32 (N, channels, rows, columns), {scale}. "
)
_VOLUME = (
    "Turn the volume to the orientation in 'preprocessing', and resample it linearly to {grid}. Normalise each channel "
    "as its 'intensity' says: a window or percentiles are clipped and spread from -2 to 2, and a z-score is over the "
    "whole volume. Give {pieces} of {size} as float32 (N, channels, ...). "
)
_BLANK = "A blank image has no lesion."
_LOGITS = (
    ["logits"],
    "'logits' has a map for each of 'classes'. If there is one more, the first is background, and the highest wins. "
    "Otherwise a class is wherever its own is above 0. Resample them back linearly before deciding.",
)
_PROBABILITIES = ["probabilities"], "'probabilities' has a column for each of 'classes'."
_OUTPUTS = {
    "LesionSegmenter": (
        ["probability", "has_lesion"],
        "Resize 'probability' back bilinearly. Where 'has_lesion' is at least {threshold}, mark the pixels above half "
        f"of the highest probability. {_BLANK}",
    ),
    "PictureSegmenter": _LOGITS,
    "VolumeSegmenter": _LOGITS,
    "Classifier": _PROBABILITIES,
    "VolumeClassifier": _PROBABILITIES,
    "Detector": (
        ["corners", "probabilities"],
        "Both outputs are (N, view, candidate, ...). 'corners' is x0, y0, x1, y1 from 0 to 1. Suppress overlapping "
        f"candidates across views and classes. {_BLANK}",
    ),
}


class _Whole(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.members = task, nn.ModuleList(getattr(task, "ensemble", ()))

    def forward(self, image: Tensor) -> Any:
        return self.task(image)


def export_onnx(card: ModelCard, weights: Weights, path: Path) -> None:
    use_gpus([])
    task = trained_task(
        card.model_copy(update={"inference": card.inference.model_copy(update={"precision": "fp32"})}), weights
    )
    use_gpus(None)
    outputs, usage = _OUTPUTS[type(task).__name__]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Whole(task).eval(),
            (task.example_input(),),
            input_names=["image"],
            output_names=outputs,
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    preprocessing = card.preprocessing.model_dump(mode="json") | {
        "image_size": card.network.image_size,
        "roi_margin": card.inference.roi_margin,
    }
    program.model.metadata_props.update(
        usage=_input_usage(card) + usage.format(threshold=getattr(task, "lesion_threshold", None)),
        preprocessing=json.dumps(preprocessing),
        classes=",".join(name.replace(",", ";") for name in card.classes),  # `target` has them as they are.
        target=card.target.model_dump_json(),
    )
    with replacing(path) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())


def _input_usage(card: ModelCard) -> str:
    steps, size = card.preprocessing, "x".join(map(str, card.network.size))
    if steps.takes_volumes:
        is_patched = isinstance(steps.size, Patches)
        pieces = ("slices, in windows" if steps.spatial_dims == 2 else "sliding windows") if is_patched else "volumes"
        return _VOLUME.format(grid="'spacing_mm'" if is_patched else size, pieces=pieces, size=size)
    has_window = any(isinstance(kind, Window) for kind in steps.intensity)
    scale = "with the window spread from 0 to 1" if has_window else "on any scale: the graph standardises it"
    channels = "rgb" if steps.colour else "grey" if steps.channels == 1 else f"{steps.channels} channels"
    return _PICTURE.format(channels=channels, size=size, scale=scale)
