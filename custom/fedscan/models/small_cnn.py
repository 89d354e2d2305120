"""The gallbladder paper's network: two convolutions and one dense layer."""

from torch import nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._timm_classifier import EncoderClassifier

TASK = "classification"


def build(spec: ModelSpec, start: bool) -> nn.Module:
    layers: list[nn.Module] = []
    side = spec.image_size
    for inputs, outputs in ((spec.channels, 16), (16, 32)):
        layers += [nn.Conv2d(inputs, outputs, 2), nn.ReLU(), nn.MaxPool2d(2)]
        side = (side - 1) // 2
    dense = nn.Linear(32 * side**2, 128), nn.ReLU(), nn.Linear(128, len(spec.classes))
    return EncoderClassifier(nn.Sequential(*layers), nn.Sequential(nn.Dropout(0.4), nn.Flatten(), *dense))
