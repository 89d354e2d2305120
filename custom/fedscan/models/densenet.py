"""MONAI's DenseNet, small and from random weights, as a classifier of images or volumes."""

from monai.networks.nets import DenseNet
from torch import nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._monai import DEFAULT_WIDTH, monai_network
from fedscan.models._timm_classifier import EncoderClassifier

TASK = "classification"
SPATIAL_DIMS = (2, 3)
MONAI_NETWORK = DenseNet


def build(spec: ModelSpec, start: bool) -> nn.Module:
    width = spec.width or DEFAULT_WIDTH
    network = monai_network(DenseNet, spec, init_features=2 * width, growth_rate=width, block_config=(4, 6, 8))
    network.class_layers.relu.inplace = False  # Grad-CAM needs the maps as they were.
    return EncoderClassifier(network.features, network.class_layers)
