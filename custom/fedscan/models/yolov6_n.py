"""YOLOv6-N."""

from torch import nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._yolov6 import YOLOv6

TASK = "detection"


def build(spec: ModelSpec, start: bool) -> nn.Module:
    return YOLOv6(spec, start, width=16, box_loss="siou")
