"""Builds a MONAI network with a study's `model.args` over our own choices."""

import inspect
import textwrap
from typing import Any

from torch import nn

from fedscan.config.model_spec import ModelSpec
from fedscan.errors import StudyError, suggest
from fedscan.models._instance_norm import keep_channels_last

DEFAULT_WIDTH = 16
_NOT_A_CHOICE = {"spatial_dims", "in_channels", "out_channels", "deep_supervision", "deep_supr_num"}


def monai_network(kind: type[nn.Module], spec: ModelSpec, **ours: Any) -> Any:
    refuse_unknown_args(kind, spec)
    try:
        network = kind(
            spatial_dims=spec.spatial_dims, in_channels=spec.channels, out_channels=spec.outputs, **ours | spec.args
        )
    except Exception as error:  # MONAI's layers raise many kinds.
        cause = textwrap.shorten(str(error), 200)
        raise StudyError(f"MONAI cannot build {spec.name} with these 'model.args' ({cause}). Correct them.") from None
    keep_channels_last(network)
    return network


def refuse_unknown_args(kind: type[nn.Module], spec: ModelSpec) -> None:
    known = set(inspect.signature(kind).parameters) - _NOT_A_CHOICE
    if unknown := sorted(set(spec.args) - known):
        raise StudyError(f"'model.args' cannot set '{unknown[0]}' for {spec.name}. {suggest(unknown[0], known)}")
    if spec.may_be_pruned:
        raise StudyError(f"{spec.name} cannot be pruned. Remove 'pruning', and lower 'model.width' instead.")


def norm_of(spec: ModelSpec) -> Any:
    """Instance norm keeps no statistics that differ between sites."""
    return "batch" if spec.wants_batch_norm else ("instance", {"affine": True})
