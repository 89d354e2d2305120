"""Structured pruning. Its shapes follow from the study alone, and its choice of channels from the averaged weights."""

from collections.abc import Collection, Mapping

from torch import Tensor, nn

from fedscan.config.sections import Pruning
from fedscan.models._pruning.blocks import drop_absent_blocks, drop_blocks
from fedscan.models._pruning.channels import drop_channels


def prune(
    network: nn.Module, example: Tensor, plan: Pruning, *, frozen: Collection[nn.Module], norms_are_shared: bool
) -> None:
    """Leaves at most `plan.keep` of the parameters outside the frozen layers. The network must be on the CPU."""

    def size() -> int:
        layers = (layer for layer in network.modules() if layer not in frozen)
        return sum(parameter.numel() for layer in layers for parameter in layer.parameters(recurse=False))

    wanted = plan.keep * size()
    drop_blocks(network.eval(), example, plan.blocks, frozen)
    drop_channels(network, example, size() - wanted, frozen, norms_are_shared=norms_are_shared)


def shrink_to(network: nn.Module, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Gives a whole network the shape of a pruned one's weights, ready to load them."""
    drop_absent_blocks(network, shapes)
    for prefix, layer in network.named_modules():
        for name, tensor in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)):
            if (shape := shapes.get(f"{prefix}.{name}", tensor.shape)) != tensor.shape:
                tensor.data = tensor.new_zeros(shape)
        if isinstance(layer, nn.Conv2d):
            layer.groups = len(layer.weight) if layer.groups == layer.out_channels > 1 else layer.groups
            layer.out_channels, layer.in_channels = len(layer.weight), layer.weight.shape[1] * layer.groups
