"""The part of every task that holds its network: building, running, weights and pruning."""

from typing import Any, Self

import lightning
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedscan.artifacts.model import ModelCard
from fedscan.artifacts.weights import Weights
from fedscan.config.sections import Pruning
from fedscan.errors import ModelError
from fedscan.models import BACKBONE, _pruning, build_network
from fedscan.tasks.hardware import (
    avoid_crashing_kernels,
    best_device,
    mixed_precision,
    reuse_freed_memory,
    run_on_every_gpu,
)

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class NetworkModule(lightning.LightningModule):
    """A LightningModule around the network that a model card describes."""

    def __init__(self, card: ModelCard, *, start: bool = False) -> None:
        super().__init__()
        self.card = card
        self.network = build_network(card.network, start=start)
        self._settle(is_pruned=False)

    def run_network(self, images: Tensor, network: nn.Module | None = None) -> Any:
        """Only the network runs in mixed precision, since warps and losses need fp32."""
        with mixed_precision(self.card.inference.precision, self.device):
            return run_on_every_gpu(self.network if network is None else network, self.on_device(images))

    def on_device(self, images: Tensor) -> Tensor:
        return images.to(self.device, memory_format=_CHANNELS_LAST[images.ndim])

    def logits(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The network's answer, and its second head's if it has one."""
        output = self.run_network(images)
        return (output.float(), None) if isinstance(output, Tensor) else (output[0].float(), output[1].float())

    def example_input(self) -> Tensor:
        return torch.rand(2, self.card.network.channels, *self.card.network.size)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.frozen_layers():
            layer.training = False
        return self

    def frozen_layers(self) -> list[nn.Module]:
        return list(self.network.get_submodule(BACKBONE).modules()) if self.card.network.frozen else []

    def weights(self, *, trained_only: bool = False) -> Weights:
        skips_backbone = trained_only and self.frozen_layers()
        state = self.network.state_dict()
        return {name: to_array(state[name]) for name in state if not (skips_backbone and is_backbone(name))}

    def load_weights(self, weights: Weights, *, partial: bool = False) -> None:
        """Whole weights bring their own shape, pruned or not."""
        if self.card.network.may_be_pruned and not partial:
            self._fit_shape_to(weights)
        try:
            tensors = {name: torch.from_numpy(tensor) for name, tensor in weights.items()}
            mismatch = self.network.load_state_dict(tensors, strict=not partial)
        except RuntimeError:
            mismatch = None
        if mismatch is None or mismatch.unexpected_keys:
            raise ModelError(f"The weights are not those of {self.card.network.name}. Use files from one run.")

    def deploy(self, weights: Weights) -> None:
        """Loads a saved model in its quickest form."""
        reuse_freed_memory()
        self.load_weights(weights)

    def batch_norm_names(self) -> list[str]:
        frozen = set(self.frozen_layers())
        return [
            f"{prefix}.{name}"
            for prefix, layer in self.network.named_modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer not in frozen
            for name in layer.state_dict()
        ]

    def prune(self, options: Pruning) -> None:
        spec = self.card.network
        self.network.cpu().to(memory_format=torch.contiguous_format)
        example, frozen = torch.zeros(2, spec.channels, *spec.size), set(self.frozen_layers())
        _pruning.prune(self.network, example, options, frozen=frozen, norms_are_shared=not spec.wants_batch_norm)
        self._settle(is_pruned=True)

    def _fit_shape_to(self, weights: Weights) -> None:
        shapes = {name: tensor.shape for name, tensor in weights.items()}
        if self.is_pruned and shapes != self._shapes():
            self.network = build_network(self.card.network)
            self._settle(is_pruned=False)
        if shapes != self._shapes():
            _pruning.shrink_to(self.network, shapes)
            self._settle(is_pruned=True)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(tensor.shape) for name, tensor in self.network.state_dict().items()}

    def _settle(self, *, is_pruned: bool) -> None:
        """The network has new parameters."""
        self.is_pruned = is_pruned
        self.optimizer: torch.optim.Optimizer | None = None
        avoid_crashing_kernels(self.network)
        rank = max(4, *(parameter.ndim for parameter in self.network.parameters()))
        self.network.to(memory_format=_CHANNELS_LAST[rank])
        self.to(best_device())


def is_backbone(name: str) -> bool:
    return name.startswith(f"{BACKBONE}.")


def to_array(tensor: Tensor) -> NDArray[Any]:
    """A copy, in row order."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()
