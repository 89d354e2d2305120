"""Swaps a network's BatchNorm layers, for training under differential privacy."""

from opacus.validators import ModuleValidator
from timm.layers import freeze_batch_norm_2d
from torch import nn

from fedscan.config.model_spec import ModelSpec


def without_batch_norm(network: nn.Module, spec: ModelSpec) -> nn.Module:
    """BatchNorm mixes a batch's images. A pretrained layer keeps its statistics, fixed. The rest become GroupNorm."""
    encoder = getattr(network, "encoder", nn.Identity())
    is_pretrained = spec.pretrained and any(hasattr(layer, "feature_info") for layer in encoder.modules())
    if is_pretrained or spec.frozen:
        freeze_batch_norm_2d(encoder)
    converted: nn.Module = freeze_batch_norm_2d(ModuleValidator.fix(network))  # Opacus does not know timm's kinds.
    return converted
