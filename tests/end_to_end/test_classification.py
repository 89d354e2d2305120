import csv
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, roc_auc_score

from fedscan import api, registry
from fedscan.artifacts.model import load_model
from fedscan.data.manifest import write_manifest
from fedscan.errors import FedscanError
from fedscan.tasks.classification.module import Classifier
from tests.end_to_end.tools import results_of, rows_of, run, simulation, weights_of
from tests.in_process import FROZEN, TINY, run_study
from tests.made_up import write_breakhis, write_gallbladder

LABELS = ["normal", "benign", "malignant"]


@pytest.fixture(scope="module")
def classified(tmp_path_factory, tiny_study, hospitals):
    """In the simulator. Site c has no normal image."""
    root = tmp_path_factory.mktemp("classified")
    write_manifest(root / "c.csv", [case for case in api.check(hospitals["c"]).cases if case.label != "normal"])
    settings = [*TINY["classification"], "split.test=0.3", "model.head=attention", "rounds=8"]
    run("fedscan", *simulation(tiny_study, hospitals | {"c": root / "c.csv"}, root / "run", *settings), "--baselines")
    return root / "run"


def test_the_federations_scores_are_those_of_predict_on_every_sites_test_cases(classified, tmp_path):
    cases = [
        row for name in "abc" for row in rows_of(classified / "sites" / name / "manifest.csv") if row["split"] == "test"
    ]
    run("fedscan", "predict", classified / "model", *(case["image"] for case in cases), "--out", tmp_path)
    rows, results = rows_of(tmp_path / "predictions.csv"), results_of(classified)
    assert list(rows[0]) == ["image", "label", *(f"p_{label}" for label in LABELS)]
    truth = [LABELS.index(case["label"]) for case in cases]
    probabilities = [[float(row[f"p_{label}"]) for label in LABELS] for row in rows]
    assert results["test"]["auc"] == pytest.approx(roc_auc_score(truth, probabilities, multi_class="ovr"), abs=0.005)
    assert results["test"]["accuracy"] == pytest.approx(
        accuracy_score(truth, np.argmax(probabilities, axis=1)), abs=0.03
    )
    assert results["test"]["auc"] > 0.75 and len(list(tmp_path.glob("*_gradcam.png"))) == len(cases)
    assert "recall:normal" not in results["sites"]["c"]["test"] and "auc" in results["sites"]["c"]["test"]


def test_the_report_and_evaluate_use_the_threshold_of_the_validation_cases(classified, hospitals):
    results, page = results_of(classified), (classified / "report.html").read_text()
    assert load_model(classified)[0].threshold == results["together"]["own"]["threshold"] is not None
    scores = json.loads(run("fedscan", "evaluate", classified, hospitals["a"], "--split", "test", "--json"))
    assert all(scores[name] == results["sites"]["a"]["test"][name] for name in ("auc", "sensitivity", "specificity"))
    assert all(
        text in page for text in ("Called malignant", "Specificity for malignant", "Grad-CAM", "Each site alone")
    )


def test_score_histograms_leave_a_site_only_encrypted(classified):
    log = (classified / "sites" / "b" / "sent.log").read_text().splitlines()
    assert [line for line in log if " tally: {} and encrypted weights" in line]
    assert not [line for line in log if "curves" in line or "confusion" in line]


@pytest.mark.usefixtures("no_reports")
def test_frozen_features_are_computed_once_and_only_the_head_travels(tiny_study, hospitals, tmp_path, monkeypatch):
    seen, features = [], Classifier.features
    monkeypatch.setattr(Classifier, "features", lambda task, images: seen.append(len(images)) or features(task, images))
    settings = [*FROZEN, "seed=7", "balance=smote"]
    results = run_study(tiny_study, hospitals, tmp_path / "1", *settings, "baselines=true")
    assert sum(seen) == sum(sum(site.data.cases.values()) for site in results.sites.values())
    assert {"knn", "adaboost", "xgboost", "pooled:xgboost", "pooled", "alone"} <= set(results.together)
    assert results.overall("own")["accuracy"].cases == sum(site.data.cases["test"] for site in results.sites.values())
    checkpoint = (tmp_path / "1/state/server/round-6.safetensors").read_bytes()
    assert b"head.1.weight" in checkpoint and b"encoder." not in checkpoint
    seen.clear()
    run_study(tiny_study, hospitals, tmp_path / "2", *settings, "model.head=dense", "rounds=1")
    assert not seen


@pytest.mark.usefixtures("no_reports")
def test_with_random_labels_smote_leaves_the_auc_near_a_half(tiny_study, hospitals, tmp_path):
    chance, sites = random.Random(0), {name: tmp_path / f"{name}.csv" for name in hospitals}
    for name, manifest in sites.items():
        cases = api.check(hospitals[name]).cases
        labels = chance.choices(["x", "y"], [3, 1], k=len(cases))
        write_manifest(
            manifest, [c.with_label(label, label_map=None, split=None) for c, label in zip(cases, labels, strict=True)]
        )
    settings = [*FROZEN, "labels=[x, y]", "balance=smote", "model.head=dense", "epochs=10", "rounds=3"]
    results = run_study(tiny_study, sites, tmp_path / "run", *settings, "cross_validation.folds=3")
    assert 0.38 < np.mean([fold.test["auc"] for fold in results.stages.values()]) < 0.62


def test_cross_validation_tests_each_case_once_a_repeat_and_resumes_past_finished_folds(
    tiny_study, hospitals, tmp_path
):
    sites = {name: hospitals[name] for name in "bc"}
    settings = ["model.width=2", "rounds=1", "epochs=1", "baselines=true", "cross_validation={folds: 2, repeats: 2}"]
    results = run_study(tiny_study, sites, tmp_path, *settings)
    assert list(results.stages) == ["fold-1-1", "fold-1-2", "fold-2-1", "fold-2-2"]
    assert sum(fold.sites["b"].data.cases["test"] for fold in results.stages.values()) == 2 * 52
    assert len({fold.rounds[0].loss["b"] for fold in results.stages.values()}) == 4
    assert "Nadeau" in api.report(tmp_path).read_text() and len(list(tmp_path.glob("state/b/stages/*"))) == 1
    trained = (tmp_path / "sites/b/sent.log").read_text().count(" train:")
    assert run_study(tiny_study, sites, tmp_path, *settings, resume=True).stages == results.stages
    assert (tmp_path / "sites/b/sent.log").read_text().count(" train:") == trained == 5


@pytest.mark.parametrize(("study", "settings"), [("gallbladder-cnn", []), ("gallbladder-vgg16", ["model.name=vgg11"])])
@pytest.mark.usefixtures("no_reports")
def test_the_gallbladder_studies_learn_eight_classes_of_the_published_layout(study, settings, tmp_path):
    sites = {"one": write_gallbladder(tmp_path / "data")}
    small = ["image_size=32", "rounds=2", "epochs=8", "model.pretrained=false", "baselines=false", *settings]
    results = run_study(study, sites, tmp_path / "run", *small)
    assert results.sites["one"].data.left_out == {"has a label that is mapped to ignore": 20}
    assert len(results.together["own"].confusion) == 8 and results.test["auc"] > 0.8


@pytest.mark.usefixtures("no_reports")
def test_breakhis_is_classified_in_colour_and_scored_by_magnification(tmp_path):
    """Its made-up classes differ only in hue."""
    small = ["image_size=32", "rounds=2", "epochs=3", "model={name: small-cnn}", "split.test=0.3"]
    results = run_study(
        "histopathology-classification", {"one": write_breakhis(tmp_path / "data")}, tmp_path / "run", *small
    )
    assert all(results.test[f"auc@{stratum}"] > 0.9 for stratum in ("40x", "100x", "200x", "400x"))
    image = next(tmp_path.glob("data/**/SOB_M*.png"))
    api.predict(tmp_path / "run/sites/one", [image], tmp_path / "out")
    assert rows_of(tmp_path / "out/predictions.csv")[0]["label"] == "malignant"
    assert Image.open(next(tmp_path.glob("out/*_gradcam.png"))).size == Image.open(image).size


@pytest.mark.usefixtures("no_reports")
def test_paper_2s_study_takes_real_cbis_crops(real_data, tmp_path):
    small = ["image_size=64", "model.name=resnet18.a1_in1k", "model.head=linear", "rounds=1", "split.test=0.3"]
    results = run_study("mammography-transfer-learning", {"cbis": real_data / "CBIS-DDSM"}, tmp_path, *small)
    assert set(results.sites["cbis"].data.labels) == {"benign mass", "malignant mass"}
    assert results.rounds[0].added_by == ["edge-1"] and "accuracy" in results.test


def test_a_study_starts_from_an_earlier_model_or_says_why_not(classified, tiny_study, tmp_path):
    settings = [*TINY["classification"], f"model.start_from={classified}", "labels=[yes, no]", "model.pretrained=true"]
    api.export(tiny_study, tmp_path / "job", settings=settings)
    shutil.copy(tmp_path / "job/app/config/start.safetensors", tmp_path / "model.safetensors")
    start, earlier = weights_of(tmp_path), weights_of(classified / "model")
    assert all(np.array_equal(start[name], earlier[name]) for name in start if name.startswith("encoder."))
    assert str(classified) not in (tmp_path / "job/app/config/fedscan.json").read_text()
    with pytest.raises(FedscanError, match="does not fit"):
        api.export(tiny_study, tmp_path / "other", settings=[*settings, "model.name=resnet18"])


@pytest.mark.usefixtures("no_reports")
def test_encrypted_requests_give_the_clear_scores_and_only_to_their_maker(classified, tiny_study, hospitals, tmp_path):
    run_study(tiny_study, {"a": hospitals["a"]}, tmp_path / "run", *FROZEN, "optimizer.learning_rate=0.05")
    model, images = tmp_path / "run/sites/a/model", sorted(hospitals["b"].glob("images/*"))[:3]
    request = api.request(tiny_study, images, tmp_path / "asked", settings=FROZEN)
    assert b"phantom" not in request.read_bytes() and (tmp_path / "asked/secret-key.json").stat().st_mode & 0o077 == 0
    api.answer(model, request, tmp_path / "answer.json")
    run("fedscan", "read-answer", tmp_path / "asked", tmp_path / "answer.json", "--out", tmp_path / "private")
    api.predict(model, images, tmp_path / "clear")
    private, clear = (list(csv.reader((tmp_path / n / "predictions.csv").open())) for n in ("private", "clear"))
    assert [row[:2] for row in private] == [row[:2] for row in clear]
    assert np.array(private)[1:, 2:].astype(float) == pytest.approx(np.array(clear)[1:, 2:].astype(float), abs=1e-4)

    other = api.request(tiny_study, images[:1], tmp_path / "other", settings=[*FROZEN, "seed=1"])
    for mistake, cause in (
        (lambda: api.read_answer(other.parent, tmp_path / "answer.json", tmp_path / "x"), "another request"),
        (lambda: api.answer(model, other, tmp_path / "x"), "not this model's"),
        (lambda: api.answer(classified, request, tmp_path / "x"), "serve only"),
    ):
        with pytest.raises(FedscanError, match=cause):
            mistake()


@pytest.mark.usefixtures("no_reports")
def test_another_package_supplies_a_model_through_the_entry_point(
    tiny_study, hospitals, tmp_path, monkeypatch, request
):
    """The example in docs/models.md."""
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    (tmp_path / "my_network.py").write_text(page.split("```python")[1].split("```")[0])
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text("[fedscan.models]\nmy-network = my_network")
    monkeypatch.syspath_prepend(tmp_path)
    registry.registered.cache_clear()
    request.addfinalizer(registry.registered.cache_clear)
    settings = [*TINY["classification"], "model={name: my-network}", "rounds=2"]
    assert "auc" in run_study(tiny_study, {"c": hospitals["c"]}, tmp_path / "run", *settings).test
    assert list(tmp_path.glob("run/sites/c/cases.json"))
