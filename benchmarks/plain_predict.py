"""Masks from a `unet-resnet18` as MONAI's tutorials make them: python -m benchmarks.plain_predict MODEL IMAGES OUT"""

import sys
import time
from pathlib import Path

import segmentation_models_pytorch as smp
import torch
from monai import transforms
from PIL import Image
from safetensors.torch import load_file

start = time.perf_counter()
model, images, out = map(Path, sys.argv[1:])
network = smp.Unet("tu-resnet18", encoder_weights=None, in_channels=1).eval()
network.load_state_dict(load_file(model / "model.safetensors"))
load = transforms.LoadImage(ensure_channel_first=True, reverse_indexing=False, converter=lambda i: i.convert("L"))
prepare = transforms.Compose([transforms.Resize((128, 128), mode="area"), transforms.NormalizeIntensity()])
out.mkdir()
with torch.no_grad():
    for file in sorted(images.iterdir()):
        image = load(file)
        small = prepare(image).as_tensor()[None]
        probability = (network(small).sigmoid() + network(small.flip(3)).sigmoid().flip(3)) / 2
        mask = transforms.Resize(image.shape[1:], mode="bilinear")(probability[0])[0] > 0.5
        Image.fromarray(mask.numpy()).save(out / f"{file.stem}_mask.png")
print(time.perf_counter() - start)
