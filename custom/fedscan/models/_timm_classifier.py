"""A classifier on any timm backbone. It serves every `model.name` that has no file of its own."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedscan.config.model_spec import ModelSpec
from fedscan.models._backbone import last_map, timm_encoder

TASK = "classification"
SPATIAL_DIMS = (2, 3)
_MLP_SIZE, _CNN_SIZE = (
    2_789_349,
    8_722_149,
)  # The transfer-learning paper's heads have these many parameters on every backbone.


class EncoderClassifier(nn.Module):
    """A backbone and a head. Grad-CAM reads the maps between the two."""

    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return self.head(self.encoder(images))


class Pooled(nn.Module):
    """Each channel's mean, standardised across the channels. It has no weights, so anyone can compute it."""

    def forward(self, maps: Tensor) -> Tensor:
        means = maps.float().mean(dim=tuple(range(2, maps.ndim)))
        return functional.layer_norm(means, means.shape[1:])


class AttentionHead(nn.Module):
    """Pools where it sees a lesion, and also gives that map, which masks can then teach."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Conv2d(channels, 128, 3, padding=1), nn.GroupNorm(8, 128), nn.ReLU())
        self.where = nn.Conv2d(128, 1, 1)
        self.norm = nn.LayerNorm(2 * channels + 128)
        self.decide = nn.Linear(2 * channels + 128, classes)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        local = self.local(maps)
        where = self.where(local).float() - 2  # Lesions cover about a tenth of an image.
        weights = where.sigmoid()
        lesion = (maps * weights).sum(dim=(2, 3)) / (weights.sum(dim=(2, 3)) + 1e-3)
        return self.decide(self.norm(torch.cat([lesion, maps.mean(dim=(2, 3)), local.amax(dim=(2, 3))], dim=1))), where


def build(spec: ModelSpec, start: bool) -> nn.Module:
    classes = spec.outputs
    encoder = timm_encoder(spec.name, spec, start, [(spec.stages or 0) - 1])
    encoder.register_forward_hook(last_map)
    if spec.spatial_dims == 3:
        encoder.register_forward_pre_hook(_as_slices)
        encoder.register_forward_hook(partial(_as_volumes, spec.size[2]))
    channels = encoder.feature_info.channels()[-1]
    if spec.head == "attention":
        return EncoderClassifier(encoder, AttentionHead(channels, classes))
    return EncoderClassifier(encoder, nn.Sequential(Pooled(), *_HEADS[spec.head](channels, classes)))


def _as_slices(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """A 2D backbone sees a volume's slices as so many images, and the head pools over them all."""
    return inputs[0].movedim(4, 1).flatten(0, 1).contiguous(memory_format=torch.channels_last)


def _as_volumes(slices: int, _: nn.Module, __: object, maps: Tensor) -> Tensor:
    return maps.unflatten(0, (-1, slices)).movedim(1, 4)


def _dense(*widths: int, dropouts: tuple[float, ...] = ()) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(pairwise(widths[:-1])):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropouts[index] if dropouts else 0.2)]
    return [*layers, nn.Linear(widths[-2], widths[-1])]


def _mlp(features: int, classes: int) -> list[nn.Module]:
    return _dense(features, (_MLP_SIZE - 769 * 48) // (features + 769), 768, 48, classes)


def _cnn(features: int, classes: int) -> list[nn.Module]:
    """It convolves along the feature vector, as the paper's one-dimensional input implies."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, -1))]
    for inputs, outputs in ((1, 16), (16, 32)):
        layers += [nn.Conv1d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2)]
    flat = 32 * (features // 4)
    return [*layers, nn.Flatten(), *_dense(flat, round(_CNN_SIZE / (flat + 1 + classes)), classes)]


_HEADS: dict[str, Callable[[int, int], list[nn.Module]]] = {
    "linear": _dense,
    "mlp": _mlp,
    "cnn": _cnn,
    "dense": lambda features, classes: _dense(
        features, 512, 256, 128, classes, dropouts=(0.1, 0.1, 0.3)
    ),  # The gallbladder paper's.
}
