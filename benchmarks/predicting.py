"""Using a saved model. Its weights are untrained, so a detector finds boxes everywhere."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Places, Rows, fedscan, row, seconds
from fedscan import api
from fedscan.aggregation import linear
from fedscan.artifacts.model import save_model
from fedscan.config.site import share_of_cores
from fedscan.config.study import Study, load_study
from fedscan.data.case import Case
from fedscan.data.images import read_image
from fedscan.tasks import build_task, trained_task
from fedscan.transforms.pictures import unpacked


def beside_plain_loop(places: Places) -> Rows:
    scratch, task = places.scratch, build_task(Study(dataset="d"))
    save_model(model := scratch / "model", task.card, task.weights())
    (images := scratch / "images").mkdir()
    for file in _ultrasound(places)[:500]:
        shutil.copy(file, images)
    start = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.plain_predict", model, images, scratch / "plain"]
    plain_call, plain = float(subprocess.check_output(command, stderr=subprocess.DEVNULL)), time.perf_counter() - start
    ours, what = fedscan("predict", model, images, "--out", scratch / "command").seconds, "a MONAI and PyTorch loop"
    yield row("`predict` on 500 images, start to finish", ours, plain, what, "2×")
    torch.set_num_threads(share_of_cores(1))
    call = seconds(lambda: api.predict(model, [images], scratch / "call"))
    yield row("The same from Python, after the imports", call, plain_call, what, "2×")


def pruned(places: Places) -> Rows:
    images = [read_image(Case.of(image=file)) for file in _ultrasound(places)[:96]]
    whole, cut = (build_task(load_study("breast-detection-yolov6")) for _ in range(2))
    cut.prune(cut.study.pruning)

    fused, what = trained_task(cut.card, cut.weights()), "its unpruned training form"
    batches = [images[start : start + 16] for start in range(0, len(images), 16)]
    resized = [unpacked(cut.packed_pictures(batch)) for batch in batches]
    with torch.no_grad():
        networks = (seconds(lambda task=task: list(map(task.eval(), resized)), repeats=5) for task in (fused, whole))
        yield row("The pruned, fused detector's network on 96 images", *networks, what, "2×")
    in_all = (seconds(lambda task=task: list(map(task.predict_step, batches)), repeats=5) for task in (fused, whole))
    yield row("The same with resizing, and merging the most boxes that an image can have", *in_all, what)


def encrypted_request(_: Places) -> Rows:
    random = np.random.default_rng(0)

    def request() -> None:
        secret, public, rows = linear.encrypt_features(random.normal(size=(1, 2048)))
        linear.decrypt_scores(secret, linear.evaluate(public, rows, random.normal(size=(3, 2048)), np.zeros(3)))

    yield row("An encrypted request of 2,048 features: keys, evaluation and opening", seconds(request), target="1 s")


def _ultrasound(places: Places) -> list[Path]:
    return sorted(file for file in (places.data / "BUSI").rglob("*.png") if "mask" not in file.name)
