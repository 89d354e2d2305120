"""Fetches pretrained weights for timm backbones."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fedscan.config.study import Network
from fedscan.errors import ModelError


@contextmanager
def pretrained_arguments(backbone: str, options: Network, start: bool) -> Iterator[dict[str, Any]]:
    """Arguments for timm. Weights that cannot be had are an error, never a quiet random start."""
    if not (start and options.pretrained):
        yield {"pretrained": False}
        return
    if options.weights and options.weights.suffix != ".safetensors":
        raise ModelError(f"{options.weights}: model.weights must be a .safetensors file of timm's {backbone}.")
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
