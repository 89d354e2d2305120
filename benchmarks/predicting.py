"""Using a saved model. Its weights are untrained, which changes no cost."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Places, Rows, fedscan, row, seconds
from fedscan import api
from fedscan.artifacts.model import ModelCard, save_model
from fedscan.config.site import share_of_cores
from fedscan.config.study import Study, load_study
from fedscan.crypto import linear
from fedscan.data.case import Case
from fedscan.data.images import read_image
from fedscan.tasks import build_task, trained_task
from fedscan.tasks.base import Task


def beside_plain_loop(places: Places) -> Rows:
    scratch, study = places.scratch, Study(dataset="d")
    save_model(model := scratch / "model", ModelCard.of(study), build_task(study).weights())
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
    images = [read_image(Case(image=file)) for file in _ultrasound(places)[:96]]
    whole, cut = (build_task(study := load_study("breast-detection-yolov6")) for _ in range(2))
    cut.prune()

    def detecting(task: Task) -> float:
        return seconds(lambda: [task.detect(images[start : start + 16]) for start in range(0, 96, 16)], repeats=5)

    ours = detecting(trained_task(ModelCard.of(study), cut.weights()))
    yield row("The pruned, fused detector on 96 images", ours, detecting(whole), "its unpruned training form", "2×")


def encrypted_request(_: Places) -> Rows:
    random = np.random.default_rng(0)

    def request() -> None:
        secret, public, rows = linear.encrypt_features(random.normal(size=(1, 2048)))
        linear.decrypt_scores(secret, linear.evaluate(public, rows, random.normal(size=(3, 2048)), np.zeros(3)))

    yield row("An encrypted request of 2,048 features: keys, evaluation and opening", seconds(request), target="1 s")


def _ultrasound(places: Places) -> list[Path]:
    return sorted(file for file in (places.data / "BUSI").rglob("*.png") if "mask" not in file.name)
