"""Removes whole blocks from the ends of a network's stacks."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn


def drop_blocks(network: nn.Module, example: Tensor, share: float, frozen: Collection[nn.Module]) -> None:
    """That share of each stack of like blocks, for as long as its last one leaves the shape as it was."""
    # timm finds a transformer's features by their blocks' numbers, so its stack must stay whole.
    numbered = (part for part in network.modules() if type(part).__name__ == "FeatureGetterNet")
    spared = {*frozen, *(layer for part in numbered for layer in part.modules())}
    stacks = [stack for stack in network.modules() if isinstance(stack, nn.Sequential) and stack not in spared]
    removable = set()

    def note(block: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        is_block = sum(parameter.ndim > 1 for parameter in block.parameters()) > 1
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


def drop_absent_blocks(network: nn.Module, tensor_names: Collection[str]) -> None:
    for name, stack in list(network.named_modules()):
        while isinstance(stack, nn.Sequential) and len(stack) > 1 and (last := stack[-1].state_dict()):
            place = str(len(stack) - 1)
            if f"{name}.{place}.{next(iter(last))}".lstrip(".") in tensor_names or not hasattr(stack, place):
                break
            del stack[-1]
