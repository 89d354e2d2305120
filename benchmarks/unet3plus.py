"""One training step of the small UNet3+, on one thread."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.measure import Places, Rows, row, seconds
from fedscan.models.unet3plus import UNet3Plus
from fedscan.tasks.hardware import reuse_freed_memory


def steps(_: Places) -> Rows:
    torch.set_num_threads(1)
    network, images = UNet3Plus(1, 1, 32), torch.randn(4, 1, 128, 128)

    def step(forward: Callable[[Tensor], Tensor], bf16: bool) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            logits = forward(images)
        logits.float().mean().backward()

    textbook = seconds(partial(step, network.plainly, False), repeats=3)
    reuse_freed_memory()
    network.to(memory_format=torch.channels_last)
    for name, bf16 in (("fp32", False), ("bf16", True)):
        ours = seconds(partial(step, network, bf16), repeats=4)
        yield row(f"A UNet3+ step on 4 images of 128 px, {name}", ours, textbook, "the textbook form in fp32")
