"""Instance norm that keeps a batch channels-last."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ChannelsLastInstanceNorm3d(nn.InstanceNorm3d):
    """PyTorch's own copies its input to channels-first and the next layer copies it back: a fifth of a CPU's step."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda or self.track_running_stats or torch.compiler.is_exporting():
            return super().forward(input)
        return torch.cat(
            [
                functional.batch_norm(one, None, None, self.weight, self.bias, True, eps=self.eps)
                for one in input.split(1)
            ]
        )


def keep_channels_last(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.InstanceNorm3d:
            layer.__class__ = ChannelsLastInstanceNorm3d
