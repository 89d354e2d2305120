"""`fedscan check`, and the memory that checking and training take on large datasets."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from pydicom import Dataset, uid

from benchmarks.measure import Places, Rows, fedscan, row, simulate
from fedscan import api
from fedscan.data.case import Case, Region
from fedscan.data.manifest import write_manifest

HEADER = ("Made-up data", "`check`", "Again", "Largest process in `check`", "In a round of a tiny model")
# Each loop is timed in a new process, after its imports.
_MONAI_LOOP = """
import sys, time; from pathlib import Path; from monai.transforms import LoadImage
files, load = sorted(Path(sys.argv[1]).rglob(sys.argv[2])), LoadImage(image_only=True)
start = time.perf_counter()
for file in files: load(file)
print(time.perf_counter() - start)
"""
_OUR_LOOP = """
import sys, time; from fedscan import api; import fedscan.layouts, fedscan.data.formats.dicom_seg
start = time.perf_counter()
api.check(sys.argv[1])
print(time.perf_counter() - start)
"""


def beside_monai(places: Places) -> Rows:
    for name, pattern in (("BUSI", "*.png"), ("lung-ct-patches", "*.jpg"), ("pet", "*.dcm")):
        api.clear_cache()
        ours, theirs = (
            float(subprocess.check_output([sys.executable, "-c", loop, places.data / name, pattern]))
            for loop in (_OUR_LOOP, _MONAI_LOOP)
        )
        yield row(f"`check` of {name}, nothing cached", ours, theirs, "a `LoadImage` loop", "2×")


def at_scale(places: Places) -> Rows:
    scratch = places.scratch
    sets = {
        "5,000 images": (5000, _write_png),
        "50,000 images": (50_000, _write_png),
        "100 mammograms of 3328×4084": (100, _write_mammogram),
    }
    for number, (title, (count, write)) in enumerate(sets.items()):
        (folder := scratch / str(number)).mkdir()
        random, lesion = np.random.default_rng(number), (Region("circle", ((60, 60, 25),)),)
        cases = [
            Case.of(image=write(folder / str(index), random), regions=lesion, label="benign") for index in range(count)
        ]
        write_manifest(folder / "manifest.csv", cases)
        cold, warm = fedscan("check", folder), fedscan("check", folder)
        settings = ("rounds=1", "epochs=1", "batch_size=64", "model.width=2", "image_size=32", "baselines=false")
        training = simulate("demo", {"a": folder}, scratch / f"run{number}", *settings)
        times, sizes = (cold.seconds, warm.seconds), (cold.largest_gb, training.largest_gb)
        yield title, *(f"{time:.1f} s" for time in times), *(f"{size:.2f} GB" for size in sizes)


def _texture(random: np.random.Generator, shape: tuple[int, int], peak: int) -> np.ndarray:
    return cv2.resize(random.integers(0, peak, (32, 32)).astype(np.uint8 if peak < 256 else np.uint16), shape[::-1])


def _write_png(stem: Path, random: np.random.Generator) -> Path:
    cv2.imwrite(os.fspath(path := stem.with_suffix(".png")), _texture(random, (128, 128), 255))
    return path


def _write_mammogram(stem: Path, random: np.random.Generator) -> Path:
    dataset = Dataset()
    dataset.update({"SOPClassUID": uid.SecondaryCaptureImageStorage, "PatientID": f"p{stem.name}", "Modality": "MG"})
    dataset.set_pixel_data(_texture(random, (4084, 3328), 16_000), "MONOCHROME2", 16)
    dataset.save_as(path := stem.with_suffix(".dcm"), enforce_file_format=True)
    return path
