"""Removes hidden channels. torch-pruning finds each group of layers that share some, and cuts them all."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from fedscan.errors import StudyError

_WEIGHTED = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
_TIES_CHANNELS = (nn.GroupNorm, nn.LayerNorm, nn.Conv1d, nn.Parameter)  # Removing one channel would change the rest.
_STEP = 8  # Kernels are quickest on multiples of it.
_MOST_PERCENT_WITHOUT_TRUNKS, _MOST_PERCENT = 70, 90


def drop_channels(
    network: nn.Module, example: Tensor, excess: float, frozen: Collection[nn.Module], *, norms_are_shared: bool
) -> None:
    """Takes the same share of each group's weakest channels: the least that removes `excess` parameters."""
    untrained = [name for name, parameter in network.named_parameters() if not parameter.requires_grad]
    graph = _graph_of(network.requires_grad_(True), example)  # It is read from the gradients' path.
    # Attention deals its channels to heads of a fixed size.
    fixed = {*frozen, *(layer for part in network.modules() if hasattr(part, "num_heads") for layer in part.modules())}
    groups = [group for group in graph.get_all_groups(root_module_types=_WEIGHTED) if _is_hidden(group, graph, fixed)]
    groups, share = _plan(groups, graph, excess, set(getattr(network, "encoder", nn.Identity()).modules()))
    weakest = [_strength(group, graph, norms_are_shared).argsort(stable=True).tolist() for group in groups]
    for group, order in zip(groups, weakest, strict=True):
        if removed := order[: len(order) - _kept(len(order), share)]:
            graph.get_pruning_group(group[0].dep.target.module, group[0].dep.handler, sorted(removed)).prune()
    for name in untrained:
        network.get_parameter(name).requires_grad_(False)


@torch.enable_grad()
def _graph_of(network: nn.Module, example: Tensor) -> Any:
    import torch_pruning

    run: Any = getattr(network, "plainly", network)  # A network may run quicker than its layers can be traced.
    return torch_pruning.DependencyGraph().build_dependency(
        network, example, forward_fn=lambda _, images: run(images), verbose=False
    )


def _members(group: Any, graph: Any) -> Iterator[tuple[Any, bool, Any]]:
    """Each layer, whether the channels are its outputs, and where they lie in it."""
    for item in group:
        yield item.dep.target.module, graph.is_out_channel_pruning_fn(item.dep.handler), item


def _is_hidden(group: Any, graph: Any, frozen: Collection[nn.Module]) -> bool:
    """Whether some layer reads these channels, and nothing forbids removing one."""
    members = list(_members(group, graph))
    is_fixed = any(
        isinstance(layer, _TIES_CHANNELS)
        or layer in frozen
        or type(layer).__name__.startswith(("Frozen", "_Split"))
        or 1 < getattr(layer, "groups", 1) != getattr(layer, "out_channels", 0)
        for layer, _, _ in members
    )
    is_read = any(isinstance(layer, _WEIGHTED) and not is_output for layer, is_output, _ in members)
    return is_read and not is_fixed and len(group[0].idxs) > _STEP


def _plan(groups: list[Any], graph: Any, excess: float, backbone: Collection[nn.Module]) -> tuple[list[Any], float]:
    """A backbone's residual trunks carry most of what it has learnt, so they are spared if the rest can suffice."""

    def is_trunk(group: Any) -> bool:
        writers = {
            layer for layer, is_output, _ in _members(group, graph) if is_output and isinstance(layer, _WEIGHTED)
        }
        return sum(layer in backbone and getattr(layer, "groups", 1) == 1 for layer in writers) > 1

    branches = [group for group in groups if not is_trunk(group)]
    for chosen, most in ((branches, _MOST_PERCENT_WITHOUT_TRUNKS), (groups, _MOST_PERCENT)):
        for percent in range(most + 1):
            if _parameters_removed(chosen, graph, percent / 100) >= excess:
                return chosen, percent / 100
    raise StudyError("This network has too few hidden channels to be pruned that far. Raise 'pruning.keep'.")


def _parameters_removed(groups: list[Any], graph: Any, share: float) -> float:
    cut: dict[Any, list[float]] = defaultdict(lambda: [0.0, 0.0])  # Of each layer's inputs and outputs.
    for group in groups:
        fraction = 1 - _kept(len(group[0].idxs), share) / len(group[0].idxs)
        for layer, is_output, item in _members(group, graph):
            if isinstance(layer, _WEIGHTED):
                whole = graph.get_out_channels(layer) if is_output else graph.get_in_channels(layer)
                cut[layer][is_output] += fraction * len(item.idxs) / whole
    return float(sum(layer.weight.numel() * (1 - (1 - a) * (1 - b)) for layer, (a, b) in cut.items()))


def _kept(channels: int, share: float) -> int:
    return max(_STEP, math.floor(channels * (1 - share) / _STEP) * _STEP) if share else channels


def _strength(group: Any, graph: Any, norms_are_shared: bool) -> Tensor:
    """How strongly each channel is written, times how strongly it is read.

    It is in double precision, so that no processor's rounding can change the order.
    """
    written, scaled, read = torch.zeros(3, len(group[0].idxs), dtype=torch.float64)
    for layer, is_output, item in _members(group, graph):
        if isinstance(layer, nn.BatchNorm2d) and norms_are_shared:  # Before BatchNorm, a filter's size means nothing.
            total, energy = (
                scaled,
                layer.weight.detach().double().square() + layer.bias.detach().double().relu().square(),
            )
        elif isinstance(layer, _WEIGHTED):
            is_first_axis = is_output != isinstance(layer, nn.ConvTranspose2d) or getattr(layer, "groups", 1) > 1
            weight = layer.weight.detach().double().movedim(0 if is_first_axis else 1, 0)
            total, energy = written if is_output else read, weight.flatten(1).square().sum(dim=1)
        else:
            continue
        total.index_add_(0, torch.tensor(item.root_idxs), (energy / energy.mean().clamp(min=1e-30))[item.idxs])
    return (scaled if scaled.any() else written) * read
