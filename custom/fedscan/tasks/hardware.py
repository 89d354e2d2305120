"""Chooses the device and the number format by what the machine has."""

import ctypes
import platform
from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import torch
from torch import Tensor, nn

from fedscan.errors import RunError

_allowed_gpus: list[torch.device] | None = None


def use_gpus(numbers: Sequence[int] | None) -> None:
    """None means the first, if there is one."""
    global _allowed_gpus
    count = torch.cuda.device_count()
    if missing := [number for number in numbers or () if number >= count]:
        raise RunError(f"its site file lists GPU {missing[0]}, and it has {count}, numbered from 0. Correct 'gpus'.")
    _allowed_gpus = None if numbers is None else [torch.device("cuda", number) for number in numbers]


def best_device() -> torch.device:
    if _allowed_gpus is None:
        return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    return _allowed_gpus[0] if _allowed_gpus else torch.device("cpu")


def run_on_every_gpu(network: nn.Module, inputs: Tensor) -> Any:
    """Shares a batch out within this process, since NVFlare's job process cannot be copied.

    Lightning's data-parallel strategy packs the weights into one buffer, where cuDNN fails on their alignment.
    """
    devices = _allowed_gpus[: len(inputs) // 2] if _allowed_gpus else []
    if len(devices) < 2:
        return network(inputs)
    first, *rest = inputs.tensor_split(len(devices))
    state, outputs = network.state_dict(keep_vars=True), []
    for device, share in zip(devices[1:], rest, strict=True):
        copies = {name: tensor.to(device, copy=True) for name, tensor in state.items()}
        outputs.append(torch.func.functional_call(network, copies, share.to(device)))
    outputs.insert(0, network(first))  # Only this one moves BatchNorm's statistics.

    def gathered(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.to(inputs.device) for part in parts])

    return gathered(outputs) if isinstance(outputs[0], Tensor) else tuple(map(gathered, zip(*outputs, strict=True)))


def has_bf16(device: torch.device) -> bool:
    """In hardware. Elsewhere it is emulated, and slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))


def mixed_precision(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "auto" and has_bf16(device))


def avoid_crashing_kernels(network: nn.Module) -> None:
    """oneDNN corrupts memory in the gradient of a strided 1×1 convolution of few channels. This subsamples first."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.kernel_size == (1, 1) != layer.stride and layer.in_channels < 16:
            layer.register_forward_pre_hook(partial(_subsampled, layer.stride))
            layer.stride = 1, 1


def use_threads(threads: int) -> None:
    """Sums depend on the thread count, so it never varies during a run."""
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    torch.backends.cudnn.deterministic = True
    reuse_freed_memory()


def reuse_freed_memory() -> None:
    """glibc hands every large tensor back to the system, and then pays for its pages again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # The option numbers in malloc.h.
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def _subsampled(stride: tuple[int, ...], _: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return nn.functional.avg_pool2d(inputs[0], 1, stride)
