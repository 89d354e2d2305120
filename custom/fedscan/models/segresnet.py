"""MONAI's SegResNet (Myronenko, 2018)."""

from monai.networks.nets import SegResNet
from torch import nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._monai import DEFAULT_WIDTH, monai_network, norm_of

SPATIAL_DIMS = (2, 3)
MONAI_NETWORK = SegResNet
DEPTH_ARGUMENT = "blocks_down"


def build(spec: ModelSpec, start: bool) -> nn.Module:
    network: nn.Module = monai_network(SegResNet, spec, init_filters=spec.width or DEFAULT_WIDTH, norm=norm_of(spec))
    return network
