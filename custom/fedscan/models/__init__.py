"""One file for each network. The file's name is the one that a study gives as `model.name`.

A model file has `build(options, start) -> nn.Module`. The network maps grey images (N, 1, H, W) to lesion logits
of the same shape, or to a pair: those, and one logit an image for whether it has a lesion at all. Whatever lies
under its `encoder` attribute learns at the study's `optimizer.backbone_factor`.
"""

from torch import nn

from fedscan import registry
from fedscan.config.study import Network


def build_network(options: Network, *, start: bool = False) -> nn.Module:
    """With `start`, pretrained weights are fetched. Without it nothing is downloaded, and the caller loads weights."""
    network: nn.Module = registry.load(__name__, options.name).build(options, start)
    return network
