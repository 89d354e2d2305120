"""A round's steps in plain PyTorch, on data in memory: no sites, no sums and no checkpoints."""

from collections.abc import Sequence
from pathlib import Path

import segmentation_models_pytorch as smp
import torch

from benchmarks.measure import seconds
from fedscan.config.site import Dataset, share_of_cores
from fedscan.config.study import Study
from fedscan.layouts import index_dataset
from fedscan.tasks import build_task
from fedscan.tasks.hardware import mixed_precision
from fedscan.tasks.segmentation.losses import dice_ce
from fedscan.transforms.pictures import unpacked


def bare_round(manifests: Sequence[Path]) -> float:
    torch.set_num_threads(share_of_cores(1))
    task = build_task(study := Study(dataset="d"))
    indexes = [index_dataset(Dataset(path=path), study.cohort) for path in manifests]
    training, validation = (list(task.dataset(indexes, split).batches()) for split in ("train", "validation"))
    network = smp.Unet("tu-resnet18", encoder_weights=None, in_channels=1).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)

    def logits_of(images: torch.Tensor) -> torch.Tensor:
        with mixed_precision(study.precision, torch.device("cpu")):
            return network(images.contiguous(memory_format=torch.channels_last)).float()

    def a_round() -> None:
        with torch.no_grad():
            network.eval()
            for batch in validation:
                logits_of(unpacked(batch["image"]))
        network.train()
        for batch in training:
            images, masks, _ = task.augment(unpacked(batch["image"]), unpacked(batch["mask"]))
            optimizer.zero_grad()
            dice_ce(logits_of(images), masks, each_image=False).backward()
            optimizer.step()

    return seconds(a_round, repeats=2)
