"""Makes timm backbones, and fetches their pretrained weights."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import timm
from huggingface_hub import constants as hub
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.fx.proxy import TraceError

from fedscan.config.model_spec import ModelSpec
from fedscan.errors import ModelError, StudyError, suggest

_LONGEST_WAIT_S = 24 * 3600  # Package mirrors may set years, which overflows when the hub's client connects.
_PLAIN_ATTENTION_UP_TO = 256  # In pixels. On a CPU it takes a third of the fused kernel's time, for more memory.


def timm_encoder(backbone: str, spec: ModelSpec, start: bool, stages: Sequence[int], *, drop_path: float = 0) -> Any:
    """It gives a feature map (N, C, H, W) for each of those stages, and holds no layer beyond them."""
    arguments: dict[str, Any] = {"in_chans": spec.channels, "features_only": True, "out_indices": tuple(stages)}
    if rate := spec.drop_path or drop_path:
        arguments["drop_path_rate"] = rate
    try:
        if getattr(timm.models.get_pretrained_cfg(backbone), "fixed_input_size", False):
            arguments["img_size"] = spec.image_size
        if not timm.is_model(backbone):
            raise RuntimeError(suggest(backbone, timm.list_models()).partition("Choose")[0] + " See docs/models.md.")
        with pretrained_arguments(backbone, spec, start) as source:
            encoder = timm.create_model(backbone, **arguments, **source)
    except (RuntimeError, TypeError, IndexError, AssertionError) as error:
        raise StudyError(f"'{backbone}' is no installed model, or timm cannot build it as asked. {error}") from None
    if getattr(encoder, "output_fmt", "") == "NHWC":
        encoder.register_forward_hook(_channels_first)
    layer: Any
    for layer in encoder.modules():
        # Large depthwise filters stay as pretrained: on a CPU, their gradients cost as much as all the others.
        if spec.pretrained and isinstance(layer, nn.Conv2d) and layer.groups > 1 and layer.kernel_size[0] >= 7:
            layer.requires_grad_(False)
        if hasattr(layer, "fused_attn") and spec.image_size <= _PLAIN_ATTENTION_UP_TO:
            layer.fused_attn = False
    return encoder


@contextmanager
def pretrained_arguments(backbone: str, options: ModelSpec, start: bool) -> Iterator[dict[str, Any]]:
    """Arguments for timm. Weights that cannot be had are an error, never a quiet random start."""
    if not (start and options.pretrained):
        yield {"pretrained": False}
        return
    if options.weights and options.weights.suffix != ".safetensors":
        raise ModelError(f"{options.weights}: model.weights must be a .safetensors file of timm's {backbone}.")
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_S)
    try:
        yield {"pretrained": True} | (
            {"pretrained_cfg_overlay": {"file": str(options.weights)}} if options.weights else {}
        )
    except Exception as error:  # The hub's client and timm raise many kinds.
        raise ModelError(
            f"The starting weights could not be loaded from {options.weights or 'the internet'} "
            f"({textwrap.shorten(str(error), 200) or type(error).__name__}). "
            f"Download model.safetensors from huggingface.co/timm/{backbone} "
            "and give its path as model.weights, or set model.pretrained to false."
        ) from None


def last_map(_: nn.Module, __: object, maps: list[Tensor]) -> Tensor:
    """A forward hook."""
    return maps[-1]


def _channels_first(_: nn.Module, __: object, maps: list[Tensor]) -> list[Tensor]:
    return [features.permute(0, 3, 1, 2) for features in maps]


def fold_norms(network: nn.Module) -> None:
    """For predicting only: folds a timm backbone's BatchNorm into its convolutions."""
    for name, backbone in list(network.eval().named_modules()):
        if hasattr(backbone, "feature_info") and nn.BatchNorm2d in map(type, backbone.modules()):
            with suppress(TraceError):  # Then it stays as it is, and as right.
                network.set_submodule(name, fuse(backbone))
