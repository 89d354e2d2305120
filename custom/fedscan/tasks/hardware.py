"""Chooses the device and the number format by what the machine has."""

import ctypes
import platform

import cv2
import torch

from fedscan.config.study import Study


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(study: Study, device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it. Elsewhere it is emulated, and slower than fp32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native and study.precision == "auto")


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
