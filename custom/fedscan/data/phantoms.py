"""Draws synthetic breast ultrasound for made-up hospitals, each with a scanner of its own."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fedscan.data.case import NORMAL, Case
from fedscan.data.drawing import png
from fedscan.data.manifest import write_manifest
from fedscan.data.regions import Mask, Pixels


@dataclass(frozen=True, slots=True, kw_only=True)
class Scanner:
    shape: tuple[int, int]
    grain: float  # The speckle's width in pixels.
    gamma: float
    fading: float  # How much of the echo is lost by the bottom of the image.
    patients: int


SCANNERS = {
    "synthetic-north": Scanner(shape=(112, 144), grain=0.7, gamma=0.6, fading=0.3, patients=70),
    "synthetic-east": Scanner(shape=(128, 128), grain=1.5, gamma=1.0, fading=0.6, patients=45),
    "synthetic-south": Scanner(shape=(96, 160), grain=1.0, gamma=0.4, fading=0.1, patients=20),
}


def write_phantoms(folder: Path, scanner: Scanner, seed: int) -> None:
    """Two images a patient, with masks and a manifest."""
    random, cases = np.random.default_rng(seed), []
    for number in range(2 * scanner.patients):
        label = str(random.choice([NORMAL, "benign", "malignant"], p=[0.25, 0.45, 0.3]))
        image, mask = _draw(scanner, label, random)
        names = [Path(kind, f"phantom-{number:03}.png") for kind in ("images", "masks")]
        for name, picture in zip(names, (image, mask), strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(png((picture * 255).astype(np.uint8)))
        cases.append(Case.of(image=names[0], masks=(names[1],), label=label, patient=f"phantom-{number // 2}"))
    write_manifest(folder / "manifest.csv", cases)


def _draw(scanner: Scanner, label: str, random: np.random.Generator) -> tuple[Pixels, Mask]:
    def noise(across: float, down: float) -> Pixels:
        field = cv2.GaussianBlur(random.standard_normal(scanner.shape, np.float32), (0, 0), sigmaX=across, sigmaY=down)
        return np.asarray(field / field.std(), np.float32)

    depth, across = np.indices(scanner.shape) / scanner.shape[0]
    echo = np.exp(0.25 * noise(14, 2.5)) * (1 + np.exp(-((depth / 0.06) ** 2))) * (1 - scanner.fading * depth)
    mask = np.zeros(scanner.shape, bool)
    if label != NORMAL:
        x, y = across - random.uniform(0.25, 0.75) * across.max(), depth - random.uniform(0.3, 0.65)
        width, is_benign = random.uniform(0.12, 0.26), label == "benign"
        radius = np.hypot(x / width, y / (width * (0.6 if is_benign else 0.9)))
        mask = radius + (0.03 if is_benign else 0.14) * noise(3, 3) < 1
        behind = np.exp(-((x / width) ** 4)) * (y > 0) * ~mask  # A cyst brightens what lies below; a cancer shades it.
        echo *= 1 + (0.35 if is_benign else -0.3) * behind
        echo *= 1 - random.uniform(0.6, 0.85) * cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1)
    speckle = np.hypot(noise(scanner.grain, scanner.grain / 2), noise(scanner.grain, scanner.grain / 2))  # Rayleigh.
    return ((echo * speckle / 4).clip(0, 1) ** scanner.gamma).astype(np.float32), mask
