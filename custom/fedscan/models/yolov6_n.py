"""YOLOv6-N."""

from torch import nn

from fedscan.config.study import Study
from fedscan.models._yolov6 import YOLOv6

TASK = "detection"


def build(study: Study, start: bool) -> nn.Module:
    return YOLOv6(study, start, width=16, box_loss="siou")
