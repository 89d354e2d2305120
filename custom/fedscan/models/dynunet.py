"""MONAI's DynUNet, with its strides and kernels chosen for the patch and the spacing as nnU-Net chooses them."""

import numpy as np
from monai.networks.nets import DynUNet
from torch import nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._monai import DEFAULT_WIDTH, monai_network, norm_of

SPATIAL_DIMS = (2, 3)
MONAI_NETWORK = DynUNet
DEPTH_ARGUMENT = "strides"
_SHORTEST_HALVED, _MOST_LEVELS, _MOST_FILTERS = 8, 6, 256


def build(spec: ModelSpec, start: bool) -> nn.Module:
    kernels, strides = _topology(spec)
    strides = spec.args.get("strides", strides)  # type: ignore[assignment]
    network = monai_network(
        DynUNet,
        spec,
        kernel_size=kernels if len(kernels) == len(strides) else [3] * len(strides),
        strides=strides,
        upsample_kernel_size=strides[1:],
        filters=[min(_MOST_FILTERS, (spec.width or DEFAULT_WIDTH) * 2**level) for level in range(len(strides))],
        norm_name=norm_of(spec),
    )
    # These hold the other layers a second time, so every weight would be sent and saved twice.
    network.__dict__["skip_layers"] = network._modules.pop("skip_layers")
    return network


def _topology(spec: ModelSpec) -> tuple[list[list[int]], list[list[int]]]:
    """An axis is convolved and halved once its spacing is under twice the finest."""
    sides, spacing = np.array(spec.size), np.array(spec.spacing_mm or [1.0] * len(spec.size))
    kernels, strides = [np.where(spacing < 2 * spacing.min(), 3, 1)], [np.ones_like(sides)]
    while len(strides) < _MOST_LEVELS and (can_halve := (sides >= _SHORTEST_HALVED) & (sides % 2 == 0)).any():
        strides.append(1 + (can_halve & (spacing < 2 * spacing[can_halve].min())))
        sides, spacing = sides // strides[-1], spacing * strides[-1]
        kernels.append(np.maximum(kernels[-1], np.where(spacing < 2 * spacing.min(), 3, 1)))
    return np.array(kernels).tolist(), np.array(strides).tolist()
