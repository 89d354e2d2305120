import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from fedscan import api
from fedscan.config.study import load_study
from fedscan.data.case import Case
from fedscan.data.manifest import write_manifest
from fedscan.errors import FedscanError
from fedscan.report.verdict import warnings
from fedscan.tasks.generation.module import GanModule
from fedscan.transforms.pictures import unpacked
from tests.end_to_end.tools import results_of, rows_of, run, simulation, weights_of
from tests.in_process import TINY, local_trainer, run_study

SETTINGS = [*TINY["generation"], "topology=serverless"]


@pytest.fixture(scope="module")
def generated(tmp_path_factory, tiny_study, hospitals):
    """In the simulator. The third site has one patient, no labels, and bright images."""
    root = tmp_path_factory.mktemp("generated")
    for image in hospitals["c"].glob("images/*"):
        Image.open(image).point(lambda value: 255 - value // 3).save(root / image.name)
    write_manifest(root / "c.csv", [Case.of(image=image, patient="one") for image in root.glob("*.png")])
    settings = [*SETTINGS, "generation.steps=30", "generation.trial_rounds=2"]
    run("fedscan", *simulation(tiny_study, hospitals | {"c": root / "c.csv"}, root / "run", *settings))
    return root / "run"


def test_one_generator_draws_each_sites_kind_and_marks_it_as_synthetic(generated, tmp_path):
    brightness = {}
    for site in "ac":
        run("fedscan", "generate", generated / "model", "--site", site, "--count", 20, "--out", tmp_path / site)
        images = [Image.open(file) for file in (tmp_path / site).glob("*.png")]
        assert len(images) == 20 and all("Synthetic" in image.info["Description"] for image in images)
        brightness[site] = np.mean(images)
    assert brightness["a"] < 150 < 180 < brightness["c"]
    api.generate(generated, tmp_path / "one", site="a", count=3, label="Malignant")
    assert [case.label for case in api.check(tmp_path / "one").cases] == ["malignant"] * 3
    for options, cause in (({"site": "x"}, "knows no site"), ({"site": "c", "label": "benign"}, "no images labelled")):
        with pytest.raises(FedscanError, match=cause):
            api.generate(generated, tmp_path / "none", count=1, **options)


def test_labelled_sites_compare_classifiers_and_the_other_is_marked_as_not_held_out(generated, hospitals):
    results, page = results_of(generated), (generated / "report.html").read_text()
    trial = results["stages"]["classification"]["sites"]
    assert list(trial) == ["a", "b"] and set(trial["a"]["models"]) == {"own", "alone:a", "generated"}
    assert [site["held_out"] for site in results["sites"].values()] == [True, True, False]
    assert all(text in page for text in ("not held out", "With generated images", "It is not FID", "Generated<br>"))
    scores = api.evaluate(generated / "sites" / "a", hospitals["a"], split="test").scores
    assert scores["auc"].value == pytest.approx(results["sites"]["a"]["test"]["auc"], abs=0.02)


@pytest.mark.usefixtures("no_reports")
def test_image_and_mask_are_drawn_together_and_copying_is_flagged(tiny_study, hospitals, tmp_path, monkeypatch):
    sites = {"b": hospitals["b"]}
    settings = [*SETTINGS, "generation.masks=true", "labels=[]", "rounds=1"]
    results = run_study(tiny_study, sites, tmp_path / "run", *settings)
    assert list(results.stages) == ["segmentation"] and "dice" in results.test and not list(warnings(results))
    api.generate(tmp_path / "run", tmp_path / "out", site="b", count=2)
    assert all((tmp_path / "out" / row["mask"]).is_file() for row in rows_of(tmp_path / "out/manifest.csv"))

    def copy(task, site, count, **_):
        return unpacked(task._training.batch([n % 9 for n in range(count)])["image"]).numpy(), [""] * count

    monkeypatch.setattr(GanModule, "draw", copy)
    results = run_study(tiny_study, sites, tmp_path / "copying", *settings, "generation.trial_rounds=0")
    assert results.test["copies"] == 1 and "copies b's training images" in next(warnings(results))


@pytest.mark.usefixtures("no_reports")
def test_sharing_only_embeddings_sends_next_to_nothing(generated, tiny_study, hospitals, tmp_path):
    settings = [*SETTINGS, "rounds=2", "generation.trial_rounds=0", "generation.share=embeddings", "encryption=false"]
    results = run_study(tiny_study, hospitals, tmp_path, *settings)
    assert results.rounds[0].bytes_up < results_of(generated)["rounds"][0]["bytes_up"] / 50
    ours, theirs = (weights_of(tmp_path / "sites" / name / "model") for name in "ab")
    assert np.array_equal(ours["sites.2.embedding"], theirs["sites.2.embedding"])
    assert not np.allclose(ours["generator.seed.weight"], theirs["generator.seed.weight"])
    with pytest.raises(FedscanError, match="draws only for a"):
        api.generate(shutil.copytree(tmp_path / "sites/a/model", tmp_path / "m"), tmp_path / "x", site="b", count=1)


@pytest.mark.parametrize("part", ["attention", "ica"])
def test_attention_and_ica_each_feed_the_generators_update(part, tiny_study, hospitals, monkeypatch):
    """Both runs draw the same random numbers, so only the part itself can make them differ."""
    monkeypatch.setattr(
        GanModule, "loss", lambda task, batch, loss=GanModule.loss: torch.manual_seed(0) and loss(task, batch)
    )
    ends = []
    for is_on in (True, False, False):
        study = load_study(tiny_study, [*SETTINGS, "sites=[b, c]", f"generation.{part}={is_on}", "epochs=1"])
        trainer = local_trainer(study, hospitals["c"], "c")
        trainer.task.network.sites[0].class_shares[0] = 1
        trainer.train_round(1)
        ends.append(trainer.task.weights()["generator.seed.weight"])
    assert np.array_equal(ends[1], ends[2]) and not np.array_equal(ends[0], ends[1])
