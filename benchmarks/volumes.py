"""Volumes: memory on a large CT, and the transforms and layers that stay written by hand."""

import shutil
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import torch
from monai import transforms
from monai.networks.nets import DynUNet

from benchmarks.measure import Places, Rows, fedscan, row, seconds, simulate
from fedscan.config.preprocessing import Preprocessing, Resize
from fedscan.models._instance_norm import keep_channels_last
from fedscan.transforms.augmentation import AugmentBatch
from fedscan.transforms.pictures import ResizePictured

HEADER = ("A 512×512×600 CT with 12 structures", "Seconds", "Largest process")
_SHAPE, _STRUCTURES = (512, 512, 600), 12


def large_ct(places: Places) -> Rows:
    scratch = places.scratch
    (study := scratch / "study.yaml").write_text("dataset: d\nrounds: 1\nepochs: 1\npatches_per_case: 4")
    for count in (3, 6):
        for seed in range(count - 3, count):
            _write_ct(scratch / "data", seed)
        shutil.rmtree(scratch / "home", ignore_errors=True)
        work = {
            "`check`": partial(fedscan, "check", scratch / "data"),
            "`simulate`, one round": partial(simulate, study, {"a": scratch / "data"}, scratch / f"run-{count}"),
        }
        for title, command in work.items():
            usage = command()
            yield f"{title}, {count} volumes", f"{usage.seconds:.0f}", f"{usage.largest_gb:.2f} GB"
    usage = fedscan("predict", scratch / "run-6", scratch / "data/images/0.nii.gz", "--out", scratch / "out")
    yield "`predict`, one volume", f"{usage.seconds:.0f}", f"{usage.largest_gb:.2f} GB"


def by_hand(_: Places) -> Rows:
    torch.set_num_threads(1)
    keys, images = ("image", "mask"), torch.rand(16, 1, 128, 128)
    affine = transforms.RandAffined(keys, prob=1, rotate_range=0.26, scale_range=0.3, translate_range=12)
    ours = seconds(partial(AugmentBatch(Preprocessing(size=Resize(shape=(128, 128))), "strong"), images, images), 10)
    theirs = seconds(lambda: [affine(dict.fromkeys(keys, image)) for image in images], 10)
    yield row("Augmenting 16 images of 128 px with their masks", ours, theirs, "`RandAffined` on each")

    image = np.random.default_rng(0).random((600, 800), np.float32)
    ours = seconds(partial(ResizePictured("image", (128, 128)), {"image": image}), 10)
    theirs = seconds(partial(transforms.Resized("image", (128, 128), mode="area"), {"image": image[None]}), 10)
    yield row("Resizing an image of 800×600", ours, theirs, "`Resized`")

    def step(*, is_ours: bool) -> float:
        network = DynUNet(3, 1, 3, [3] * 4, [1, 2, 2, 2], [2] * 3, [16, 32, 64, 128])
        network.to(memory_format=torch.channels_last_3d)
        if is_ours:
            keep_channels_last(network)
        patches = torch.rand(2, 1, 48, 48, 48).contiguous(memory_format=torch.channels_last_3d)
        forward = torch.autocast("cpu", torch.bfloat16)(network.forward)
        return seconds(lambda: forward(patches).float().square().mean().backward(), 5)

    yield row("A DynUNet step on two patches of 48³, bf16", step(is_ours=True), step(is_ours=False), "`InstanceNorm3d`")


def _write_ct(folder: Path, seed: int) -> None:
    """Noise in a cylinder of tissue, with a block of another density for each structure."""
    random = np.random.default_rng(seed)
    labels = np.zeros(_SHAPE, np.uint8, order="F")
    for number in range(1, _STRUCTURES + 1):
        corner = random.integers(120, 340, 3)
        labels[tuple(slice(start, start + 50) for start in corner)] = number
    is_body = np.hypot(*(np.indices(_SHAPE[:2]) - 256)) < 220
    plane = np.where(is_body, random.integers(-20, 60, _SHAPE[:2]), -1000).astype(np.int16)
    image = np.multiply(labels, 30, dtype=np.int16)
    image += plane[..., None]
    for kind, values in (("images", image), ("masks", labels)):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(values, np.diag([-0.8, -0.8, 1, 1])).to_filename(folder / kind / f"{seed}.nii.gz")
