"""Makes stored.tar.xz from made-up data. Only the code of commit 4f1768d may run it, since that wrote format 1.

With this folder copied into a checkout of that commit: PYTHONPATH=custom python -m tests.format1.store
"""

import json
import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import torch
import yaml
from fedscan.tasks.learner import Learner
from fedscan.tasks.starting import starting_weights
from nvflare.lighter.impl.cert import CertBuilder
from PIL import Image
from safetensors.numpy import save_file

from fedscan import api
from fedscan.artifacts.model import ModelCard, save_model
from fedscan.config.bundled import bundled
from fedscan.config.site import Dataset
from fedscan.config.study import load_study
from fedscan.data.phantoms import SCANNERS, write_phantoms
from fedscan.layouts import survey_dataset
from fedscan.provision.kits import shipped_project
from fedscan.tasks import build_task
from tests.end_to_end.tools import results_of, rows_of, weights_of
from tests.format1 import archive
from tests.format1.archive import SITES, sites_of
from tests.in_process import Federation, run_study

_PERIOD = 251  # A prime, so that no two neighbouring filters are alike.
_VALIDITY = {"not_valid_before": datetime(2000, 1, 1, tzinfo=UTC), "not_valid_after": datetime(2200, 1, 1, tzinfo=UTC)}
_TINY_UNET = {"name": "unet", "width": 2}
_TINY_BACKBONE = {"name": "test_resnet", "stages": 2, "pretrained": False}
_LABELS = ["normal", "benign", "malignant"]
_SMALL = {"image_size": 32, "batch_size": 8, "optimizer": {"learning_rate": 0.01}}
_BOLD = _SMALL | {"segmentation": {"lesion_threshold": 0.15}}  # So little training leaves some networks unsure.
_CLASSIFYING = _SMALL | {"task": "classification", "labels": _LABELS}
_DETECTING = _SMALL | {"task": "detection", "labels": _LABELS, "image_size": 64}

MODELS = {
    "unet2plus-pruned": _SMALL | {"model": {"name": "unet2plus", "width": 4}, "pruning": {"keep": 0.5}},
    "unet3plus-roi": _SMALL | {"model": {"name": "unet3plus", "width": 2}, "segmentation": {"roi_margin": 6}},
    "unet-resnet18-window": _BOLD | {"model": {"pretrained": False}, "window": [30, 140]},
    "unet-convnext": _SMALL | {"model": {"name": "unet-convnext", "pretrained": False}},
    "resnet18-colour": _CLASSIFYING | {"model": {"pretrained": False}, "colour": True, "optimizer": {}},
    "small-cnn": _CLASSIFYING | {"model": {"name": "small-cnn"}, "optimizer": {}},
    "yolov6-n": _DETECTING,
    "yolov6-n-pruned": _DETECTING | {"pruning": {"keep": 0.1}},
}
FINISHED = {  # The name of each one's model, and its study.
    "segmentation": ("unet", _BOLD | {"model": _TINY_UNET, "rounds": 8, "epochs": 4, "baselines": True}),
    "classification": (
        "cancer-or-normal",
        _CLASSIFYING
        | {"model": _TINY_BACKBONE, "rounds": 4, "epochs": 3}
        | {"labels": ["cancer", "normal"], "label_map": {"benign": "cancer", "malignant": "cancer"}},
    ),
    "generation": (
        "generator",
        _SMALL
        | {"task": "generation", "labels": _LABELS, "rounds": 2, "optimizer": {"learning_rate": 0.002}}
        | {"model": {"width": 2, "backbone": "test_resnet", "pretrained": False}}
        | {"generation": {"steps": 5, "classifier": _TINY_BACKBONE, "segmenter": _TINY_UNET}},
    ),
}
UNFINISHED = {  # The rounds that each has done, the rounds that it is resumed with, and its study.
    # Its size, batch, epochs and augmentation are the defaults, and a segmenter makes no use of `head`.
    "fedbn": (
        2,
        6,
        {"model": _TINY_UNET | {"head": "dense"}, "strategy": "fedbn", "rounds": 4}
        | {"optimizer": {"learning_rate": 0.01}},
    ),
    "volumes": (1, 4, _SMALL | {"model": _TINY_UNET, "rounds": 3, "epochs": 2, "encryption": False}),
    "private": (
        1,
        4,
        _CLASSIFYING
        | {"model": _TINY_BACKBONE | {"frozen": True}, "rounds": 4, "privacy": {"epsilon": 8}, "encryption": False},
    ),
}


class _Interrupted(BaseException):
    pass


def main():
    with tempfile.TemporaryDirectory() as folder:
        root, kept = (Path(folder).resolve() / name for name in ("root", "kept"))
        os.environ["FEDSCAN_HOME"] = str(root / "home")
        write_data(root)
        recorded = {"splits": store_splits(root, kept), "approvals": store_approvals(root)}
        for name, values in MODELS.items():
            store_model(root, name, write_study(root, name, values))
        for name, (model, values) in FINISHED.items():
            store_finished(root, kept, name, model, write_study(root, name, values))
        recorded["resumed"] = {name: store_unfinished(root, kept, name) for name in UNFINISHED}
        recorded |= record_answers(root)
        store_kits(root, kept)
        for dataset in (*sites_of(root, "fedbn").values(), *sites_of(root, "volumes").values()):
            keep_splits(root, kept, dataset)
        keep(root, kept, "data/**/*", "images/*", "volume.nii", "models/*/*", "studies/*", "approved/*")
        (kept / "recorded.json").write_text(json.dumps(recorded))
        pack(root, kept)


def write_data(root):
    for seed, (site, scanner) in enumerate(zip(SITES, SCANNERS.values(), strict=False)):
        write_phantoms(root / "data" / site, replace(scanner, shape=(40, 48), patients=20 - 4 * seed), seed)
        write_volumes(root / "data" / f"{site}-volumes", np.random.default_rng(seed))
    (root / "images").mkdir()
    lesions = [row for row in rows_of(root / "data/north/manifest.csv") if row["label"] != "normal"]
    grey = [archive.pixels_of(root / "data/north" / row["image"]) for row in lesions[:7]]
    tinted = np.stack([grey[3], grey[3] // 2, grey[3] // 2 + 100], axis=2)
    for number, pixels in enumerate([*grey[:3], tinted]):
        Image.fromarray(pixels.astype(np.uint8)).save(root / "images" / f"image-{number}.png")
    write_nifti(root / "volume.nii", np.stack(grey[4:]).astype(np.int16))


def write_volumes(folder, random):
    """The Decathlon's layout, with two structures that format 1 takes together as the lesion."""
    z, y, x = np.indices((4, 24, 28))
    cases = [{"image": f"./imagesTr/scan_{n}.nii.gz", "label": f"./labelsTr/scan_{n}.nii.gz"} for n in range(7)]
    for case in cases:
        across, down = random.uniform(7, 17, 2)
        inside = np.hypot(x - across, y - down) < random.uniform(5, 7) - abs(z - 1.5)
        write_nifti(folder / case["image"], (random.integers(16, size=z.shape) * 8 + 90 * ~inside).astype(np.int16))
        write_nifti(folder / case["label"], (inside * (1 + (x > across))).astype(np.uint8))
    labels = {"0": "background", "1": "left", "2": "right"}
    description = {"name": "made-up", "modality": {"0": "MRI"}, "labels": labels, "training": cases}
    (folder / "dataset.json").write_text(json.dumps(description | {"numTraining": len(cases)}))


def write_nifti(path, slices):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(slices.T, np.diag([1.0, 1, 2, 1])), path)


def write_study(root, name, values):
    (path := root / "studies" / f"{name}.yaml").parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump({"dataset": "phantoms", "precision": "fp32"} | values))
    return path


def store_splits(root, kept):
    """Splits that were drawn when each patient had one image of their two."""
    grown = shutil.copytree(root / "data/north", root / "data/grown")
    lines = (grown / "manifest.csv").read_text().splitlines(keepends=True)
    (grown / "manifest.csv").write_text("".join(lines[::2]))
    api.check(grown)
    keep_splits(root, kept, grown)
    (grown / "manifest.csv").write_text("".join(lines))
    remembered = archive.splits(grown, root / "grown.csv")
    assert remembered != archive.splits(root / "data/north", root / "fresh.csv")
    return remembered


def store_approvals(root):
    shutil.copytree(bundled("jobs"), root / "approved", ignore=shutil.ignore_patterns("*.json"))
    (root / "approved/mine.yaml").write_text("dataset: mine\n")
    return {file.name: load_study(file).fingerprint for file in sorted((root / "approved").iterdir())}


def store_model(root, name, path):
    """Large tensors repeat their first values and are not trained, so that even a ResNet compresses to little."""
    study = load_study(path)
    task = build_task(study)
    task.load_weights(starting_weights(study))
    learner = Learner(task, [survey_dataset(Dataset(path=root / "data/north"), study, task)], name, lambda: False)
    if study.pruning:
        learner.train("dense", (0, 1), 3)
        task.prune()
    for parameter in task.parameters():
        if parameter.ndim > 1 and parameter.numel() > 8 * _PERIOD:
            parameter.requires_grad_(False).copy_(torch.from_numpy(repeating(parameter.detach().numpy())))
    learner.train("stored", (0, 1), 25)
    save_model(root / "models" / name, ModelCard.of(study), rounded(task.weights()))


def repeating(tensor):
    return np.resize(tensor.ravel()[:_PERIOD], tensor.shape)


def rounded(weights):
    """Still float32, with low bytes that compress."""
    return {
        name: torch.tensor(tensor).bfloat16().float().numpy() if tensor.dtype == np.float32 else tensor
        for name, tensor in weights.items()
    }


def store_finished(root, kept, name, model, study):
    run = root / "finished" / name
    run_study(study, sites_of(root, name), run)
    keep(root, kept, f"finished/{name}/results.json", f"finished/{name}/sites/{SITES[0]}/cases.json")
    folder = shutil.copytree(run / "sites" / SITES[0] / "model", root / "models" / model)
    weights = weights_of(folder)
    if name == "generation":  # Its encoder only measures samples.
        weights |= {key: repeating(tensor) for key, tensor in weights.items() if key.startswith("encoder.")}
    save_file(rounded(weights), folder / "model.safetensors")


def store_unfinished(root, kept, name):
    done, rounds, values = UNFINISHED[name]
    study, sites, run = write_study(root, name, values), sites_of(root, name), root / "unfinished" / name
    if "privacy" in values:  # The accounts begin with what another run spent.
        run_study(study, sites, root / "earlier", "rounds=1", "privacy.epsilon=3")
        for site in SITES:
            (run / "state" / site).mkdir(parents=True)
            shutil.copy(root / "earlier/state" / site / "privacy.jsonl", run / "state" / site)

    def interrupt(step, order, site):
        if step == "train" and order.round > done:
            raise _Interrupted

    federation = Federation(study, sites, run)
    federation.is_away = interrupt
    with suppress(_Interrupted):
        federation.run()
    parts = ("results.json", "state/**/*", "sites/*/*.csv", "job/meta.json", "job/app/config/*")
    keep(root, kept, *(f"unfinished/{name}/{part}" for part in parts))

    run_study(study, sites, run, f"rounds={rounds}", resume=True)
    if "privacy" not in values:  # Private noise is never the same twice.
        assert results_of(run)["best_round"] > done, "the kept model would show nothing of the resumed rounds"
        for site in SITES:
            (folder := kept / "resumed" / name / site).mkdir(parents=True)
            weights = weights_of(run / "sites" / site / "model")
            save_file({key: tensor.astype(np.float16) for key, tensor in weights.items()}, folder / "model.safetensors")
    return results_of(run)


def record_answers(root):
    out = root / "answers"
    masks = {
        inputs: {
            model: archive.masks(root, model, inputs, out / inputs / model)
            for model in archive.SEGMENTERS
            if inputs == "images" or not model.endswith("-roi")
        }
        for inputs in ("images", "volume.nii")
    }
    for model, answers in (item for by_model in masks.values() for item in by_model.items()):
        assert sum(0.01 < mask.mean() < 0.6 for mask in answers.values()) > 1, f"{model} outlines nothing"
    answers = {
        "masks": masks,
        "classes": {model: archive.classes(root, model, out / model) for model in archive.CLASSIFIERS},
        "boxes": {model: archive.boxes(root, model, out / model) for model in archive.DETECTORS},
        "samples": {site: archive.samples(root, site, out / site) for site in SITES},
        "scores": {model: archive.scores(root, model) for model in ("unet", "cancer-or-normal")},
    }
    return json.loads(json.dumps(answers, default=lambda pixels: pixels.astype(int).tolist()))


def store_kits(root, kept):
    """The project's root key is not kept, and its server's name can never resolve."""
    project, generate = shipped_project(), CertBuilder._generate_cert
    project["participants"][0]["name"] = archive.SERVER
    (root / "project.yml").write_text(yaml.safe_dump(project))

    def lasting(*arguments, **options):
        return generate(*arguments, **options | _VALIDITY)

    with mock.patch.object(CertBuilder, "_generate_cert", staticmethod(lasting)):
        kits = api.provision(root / "project.yml", root / "provisioned")
    for name, role in (("hospital-a", "site"), (archive.SERVER, "server")):
        for part in ("local", "startup"):
            shutil.copytree(kits / name / part, kept / "kits" / role / part)
    site_file = kept / "kits/site/local/fedscan.yaml"
    site_file.write_text(
        site_file.read_text().replace("\ndatasets:\n", f"\ndatasets:\n  phantoms: {root}/data/north\n")
    )


def keep_splits(root, kept, dataset):
    (folder := kept / "splits" / dataset.name).mkdir(parents=True)
    (file,) = root.glob(f"home/splits/{archive.place_of(dataset)}-*")
    shutil.copy(file, folder / file.name.partition("-")[2])


def keep(root, kept, *patterns):
    for file in (file for pattern in patterns for file in root.glob(pattern) if file.is_file()):
        (copy := kept / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def pack(root, kept):
    archive.replace_in_files(kept, str(root), archive.PLACEHOLDER)
    local = [os.fsencode(path) for path in (root.parent, Path.cwd(), Path(torch.__file__).parents[1])]
    with tarfile.open(archive.ARCHIVE, "w:xz", format=tarfile.GNU_FORMAT) as packed:
        for file in sorted(filter(Path.is_file, kept.rglob("*"))):
            content = file.read_bytes()
            assert not any(path in content for path in local), f"{file} names a path of this machine"
            packed.add(file, file.relative_to(kept), filter=anonymous)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    main()
