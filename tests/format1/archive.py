"""How the stored files are unpacked, and how answers are read. Recording and testing share it."""

import hashlib
import json
import os
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from fedscan import api
from tests.end_to_end.tools import rows_of

ARCHIVE = Path(__file__).with_name("stored.tar.xz")
PLACEHOLDER = "/@ROOT@"
SITES = ("north", "south")
SERVER = "server.invalid"

SEGMENTERS = ("unet", "unet2plus-pruned", "unet3plus-roi", "unet-resnet18-window", "unet-convnext")
CLASSIFIERS = ("cancer-or-normal", "resnet18-colour", "small-cnn")
DETECTORS = ("yolov6-n", "yolov6-n-pruned")
ROI_BOX = "6,4,42,36"


def unpack(root):
    """Gives what was recorded. FEDSCAN_HOME must then be `root/home`."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root, filter="data")
    replace_in_files(root, PLACEHOLDER, str(root))
    (root / "home/splits").mkdir(parents=True)
    for file in root.glob("splits/*/*.json"):
        file.rename(root / "home/splits" / f"{place_of(root / 'data' / file.parent.name)}-{file.name}")
    return json.loads((root / "recorded.json").read_text())


def place_of(dataset):
    """How the name of a dataset's remembered splits begins."""
    return hashlib.sha256(os.fsencode(dataset.resolve())).hexdigest()[:24]


def replace_in_files(root, old, new):
    for file in filter(Path.is_file, list(root.rglob("*"))):
        if file.suffix == ".safetensors":  # Its header gives its own length.
            with safe_open(file, "numpy") as opened:
                notes = opened.metadata() or {}
            if any(old in note for note in notes.values()):
                save_file(load_file(file), file, {key: note.replace(old, new) for key, note in notes.items()})
        elif old.encode() in (content := file.read_bytes()):
            file.write_bytes(content.replace(old.encode(), new.encode()))


def sites_of(root, run):
    return {site: root / "data" / (f"{site}-volumes" if run == "volumes" else site) for site in SITES}


def masks(root, model, inputs, out):
    """By image and frame."""
    api.predict(root / "models" / model, [root / inputs], out, box=ROI_BOX if model.endswith("-roi") else None)
    return {
        f"{Path(row['image']).name} {row.get('frame', '')}".strip(): pixels_of(out / row["mask"]) > 0
        for row in rows_of(out / "masks.csv")
    }


def classes(root, model, out):
    api.predict(root / "models" / model, [root / "images"], out)
    return {Path(row["image"]).name: row for row in rows_of(out / "predictions.csv")}


def boxes(root, model, out):
    api.predict(root / "models" / model, [root / "images"], out)
    return [row | {"image": Path(row["image"]).name} for row in rows_of(out / "boxes.csv")]


def samples(root, site, out):
    api.generate(root / "models/generator", out, site=site, count=3, seed=5)
    return [(row["label"], pixels_of(out / row["image"])) for row in rows_of(out / "manifest.csv")]


def scores(root, model):
    return api.evaluate(root / "models" / model, root / "data/north").summary()


def splits(dataset, manifest):
    api.check(dataset, manifest=manifest)
    return {Path(row["image"]).name: row["split"] for row in rows_of(manifest)}


def pixels_of(file):
    with Image.open(file) as image:
        return np.asarray(image, int)
