"""Structured pruning. Its shapes follow from the study alone, and its choice of channels from the averaged weights."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fedscan.config.sections import Pruning
from fedscan.errors import StudyError

_WEIGHTED = (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
_TIES_CHANNELS = (nn.GroupNorm, nn.LayerNorm, nn.Conv1d)  # Removing one channel would change the others.
_STEP = 8  # Kernels are quickest on multiples of it.
_MOST_REMOVED = 0.9


def prune(network: nn.Module, example: Tensor, plan: Pruning, *, frozen: Collection[nn.Module]) -> None:
    """Leaves at most `plan.keep` of the parameters outside the frozen layers. The network must be on the CPU."""
    import torch_pruning

    network.eval()
    wanted = plan.keep * _size(network, frozen)
    _drop_blocks(network, example, plan.blocks, frozen)
    untrained = [parameter for parameter in network.parameters() if not parameter.requires_grad]
    network.requires_grad_(True)  # The graph is read from the gradients' path.
    with torch.enable_grad():
        graph = torch_pruning.DependencyGraph().build_dependency(
            network, example, forward_fn=lambda net, images: getattr(net, "plainly", net)(images), verbose=False
        )
    for parameter in untrained:
        parameter.requires_grad_(False)
    roots = [
        group[0].dep.target.module
        for group in graph.get_all_groups(root_module_types=_WEIGHTED)
        if _is_hidden(group, graph, frozen)
    ]
    whole = {root: _group(graph, root, list(range(graph.get_out_channels(root)))) for root in roots}
    share = _share_to_remove(whole.values(), graph, _size(network, frozen) - wanted)
    # In double precision, so that no processor's rounding can change the order.
    judge = torch_pruning.importance.GroupMagnitudeImportance(target_types=list(_WEIGHTED))
    network.double()
    weakest = {root: judge(group).argsort(stable=True).tolist() for root, group in whole.items()}
    network.float()
    fixed = [
        (layer, name)
        for layer in network.modules()
        for name, p in layer.named_parameters(recurse=False)
        if not p.requires_grad
    ]
    for root, order in weakest.items():
        if removed := len(order) - _kept(len(order), share):
            _group(graph, root, sorted(order[:removed])).prune()
    for layer, name in fixed:
        getattr(layer, name).requires_grad_(False)


def shrink_to(network: nn.Module, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Gives a whole network the shape of a pruned one's weights, ready to load them."""
    for name, stack in list(network.named_modules()):
        while isinstance(stack, nn.Sequential) and len(stack) > 1 and (last := stack[-1].state_dict()):
            if f"{name}.{len(stack) - 1}.{next(iter(last))}".lstrip(".") in shapes or not hasattr(
                stack, str(len(stack) - 1)
            ):
                break
            del stack[-1]
    for prefix, layer in network.named_modules():
        for name, tensor in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)):
            if (shape := shapes.get(f"{prefix}.{name}", tensor.shape)) != tensor.shape:
                tensor.data = tensor.new_zeros(shape)
        if isinstance(layer, nn.Conv2d):
            layer.groups = len(layer.weight) if layer.groups == layer.out_channels > 1 else layer.groups
            layer.out_channels, layer.in_channels = len(layer.weight), layer.weight.shape[1] * layer.groups


def _size(network: nn.Module, frozen: Collection[nn.Module]) -> int:
    layers = (layer for layer in network.modules() if layer not in frozen)
    return sum(parameter.numel() for layer in layers for parameter in layer.parameters(recurse=False))


def _drop_blocks(network: nn.Module, example: Tensor, share: float, frozen: Collection[nn.Module]) -> None:
    """Takes that share from the end of each stack, while its last block leaves the shape as it was."""
    stacks = [stack for stack in network.modules() if isinstance(stack, nn.Sequential) and stack not in frozen]
    removable = set()

    def note(block: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        is_block = sum(isinstance(layer, _WEIGHTED) for layer in block.modules()) > 1
        if is_block and isinstance(output, Tensor) and output.shape == inputs[0].shape:
            removable.add(block)

    hooks = [block.register_forward_hook(note) for stack in stacks for block in stack]
    with torch.no_grad():
        network(example)
    for hook in hooks:
        hook.remove()
    for stack in (stack for stack in stacks if len({type(block) for block in stack}) == 1):
        for _ in range(min(len(stack) - 1, round(share * len(stack)))):
            if stack[-1] in removable:
                del stack[-1]


def _group(graph: Any, root: nn.Module, channels: list[int]) -> Any:
    return graph.get_pruning_group(root, graph.get_pruner_of_module(root).prune_out_channels, channels)


def _is_hidden(group: Any, graph: Any, frozen: Collection[nn.Module]) -> bool:
    """Whether some layer reads these channels, and nothing forbids removing one."""
    members = [(dep.target.module, graph.is_out_channel_pruning_fn(dep.handler)) for dep, _ in group]
    is_read = any(isinstance(layer, _WEIGHTED) and not is_output for layer, is_output in members)
    is_fixed = any(
        isinstance(layer, (*_TIES_CHANNELS, nn.Parameter))
        or layer in frozen
        or type(layer).__name__.startswith(("Frozen", "_Split"))
        or 1 < getattr(layer, "groups", 1) != getattr(layer, "out_channels", 0)
        for layer, _ in members
    )
    return is_read and not is_fixed and len(group[0].idxs) > _STEP


def _kept(channels: int, share: float) -> int:
    return channels if not share else max(_STEP, math.floor(channels * (1 - share) / _STEP) * _STEP)


def _share_to_remove(groups: Collection[Any], graph: Any, excess: float) -> float:
    """The least share of every group's channels that removes that many parameters."""

    def removed(share: float) -> float:
        cut: dict[nn.Module, list[float]] = defaultdict(lambda: [0.0, 0.0])  # Of each layer's inputs and outputs.
        for group in groups:
            fraction = 1 - _kept(len(group[0].idxs), share) / len(group[0].idxs)
            for dep, channels in group:
                if isinstance(layer := dep.target.module, _WEIGHTED):
                    is_output = graph.is_out_channel_pruning_fn(dep.handler)
                    whole = graph.get_out_channels(layer) if is_output else graph.get_in_channels(layer)
                    cut[layer][is_output] += fraction * len(channels) / whole
        return sum(layer.get_parameter("weight").numel() * (1 - (1 - a) * (1 - b)) for layer, (a, b) in cut.items())

    for share in (percent / 100 for percent in range(int(100 * _MOST_REMOVED) + 1)):
        if removed(share) >= excess:
            return share
    raise StudyError("This network has too few hidden channels to be pruned that far. Raise 'pruning.keep'.")
