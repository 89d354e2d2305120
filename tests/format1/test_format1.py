"""What users stored in format 1 must open whole in every later release.

These tests know only what users know: the API, and the files that it writes. When one fails, mend the code, and
never the archive.
"""

import json
import pydoc
import re
import socket

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedscan import api
from fedscan.config.study import load_study
from tests.end_to_end.tools import results_of, weights_of
from tests.format1 import archive
from tests.format1.archive import CLASSIFIERS, DETECTORS, SEGMENTERS, SITES, sites_of
from tests.in_process import run_study


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("format1").resolve()


@pytest.fixture(scope="module", autouse=True)
def recorded(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDSCAN_HOME", str(root / "home"))
        yield archive.unpack(root)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [(model, "images") for model in SEGMENTERS] + [(model, "volume.nii") for model in SEGMENTERS if "roi" not in model],
)
def test_a_segmenter_draws_the_same_masks(root, recorded, tmp_path, model, inputs):
    masks, expected = archive.masks(root, model, inputs, tmp_path / "out"), recorded["masks"][inputs][model]
    assert masks.keys() == expected.keys()
    for name, mask in masks.items():
        assert mask.shape == np.shape(expected[name])
        assert np.count_nonzero(mask != expected[name]) <= 3, name  # A pixel may lie on the threshold.


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_a_classifier_gives_the_same_probabilities(root, recorded, tmp_path, model):
    rows, expected = archive.classes(root, model, tmp_path / "out"), recorded["classes"][model]
    assert rows.keys() == expected.keys()
    for name, row in expected.items():
        columns = [column for column in row if column.startswith("p_")]
        assert rows[name]["label"] == row["label"]
        assert numbers(rows[name], columns) == pytest.approx(numbers(row, columns), abs=1e-4)


@pytest.mark.parametrize("model", DETECTORS)
def test_a_detector_finds_the_same_boxes(root, recorded, tmp_path, model):
    found, expected = archive.boxes(root, model, tmp_path / "out"), recorded["boxes"][model]
    corners = ("x0", "y0", "x1", "y1")

    def unmatched(boxes, others):
        return [
            box
            for box in boxes
            if float(box["score"]) > 0.02  # Fainter ones may fall on either side of the cut.
            and not any(
                (other["image"], other["label"]) == (box["image"], box["label"])
                and float(other["score"]) == pytest.approx(float(box["score"]), abs=1e-3)
                and numbers(other, corners) == pytest.approx(numbers(box, corners), abs=0.1)
                for other in others
            )
        ]

    assert unmatched(expected, [])
    assert unmatched(expected, found) == []
    assert unmatched(found, expected) == []


@pytest.mark.parametrize("site", SITES)
def test_a_generator_draws_the_same_samples_from_a_seed(root, recorded, tmp_path, site):
    drawn = archive.samples(root, site, tmp_path / "out")
    for (label, pixels), (old_label, old_pixels) in zip(drawn, recorded["samples"][site], strict=True):
        assert label == old_label
        np.testing.assert_allclose(pixels, old_pixels, atol=1)


@pytest.mark.parametrize(
    ("model", "metrics"),
    [
        ("unet", ("cases", "dice", "false_alarms")),
        # Sensitivity is about `normal`, the last label, for which the stored threshold was chosen.
        ("cancer-or-normal", ("cases", "auc", "accuracy", "sensitivity", "specificity")),
    ],
)
def test_a_model_scores_as_it_did(root, recorded, model, metrics):
    expected = numbers(recorded["scores"][model], metrics)
    assert numbers(archive.scores(root, model), metrics) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("task", "metric"), [("segmentation", "dice"), ("classification", "auc"), ("generation", "frechet")]
)
def test_a_finished_run_is_reported_with_its_scores_and_pictures(root, task, metric):
    run = root / "finished" / task
    stored = results_of(run)
    api.report(run)
    page = (run / "report.html").read_text()
    text = re.sub(r"<(svg|style)\b.*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)
    shown = [float(number) for number in re.findall(r"\d+\.\d{2,}", text)]
    for name, site in stored["sites"].items():
        assert name in text
        assert pytest.approx(site["test"][metric], abs=0.0051) in shown
    assert pytest.approx(stored["test"][metric], abs=0.0051) in shown
    pictures = json.loads((run / "sites" / SITES[0] / "cases.json").read_text())["pictures"]
    assert pictures
    assert all(picture["png"].replace("-", "+").replace("_", "/") in page for picture in pictures)
    assert results_of(run) == stored


@pytest.mark.parametrize("name", ["fedbn", "volumes"])
def test_a_resumed_run_goes_on_as_it_began(root, recorded, name):
    """With the settings that its file left unset, with an option that had no effect, and slice by slice."""
    run, expected = root / "unfinished" / name, recorded["resumed"][name]
    start = load_file(run / "job/app/config/start.safetensors")
    results = resumed(root, name, expected)
    assert results["best_round"] == expected["best_round"]
    for entry, old in zip(results["rounds"], expected["rounds"], strict=True):
        assert entry["loss"] == pytest.approx(old["loss"], rel=0.01)
    for site in SITES:
        weights, old = weights_of(run / "sites" / site / "model"), weights_of(root / "resumed" / name / site)
        assert weights.keys() == old.keys()
        assert distance(weights, old) < 0.05 * distance(start, old)


def test_a_privacy_account_keeps_what_was_spent(root, recorded):
    expected = recorded["resumed"]["private"]
    accounts = {site: root / "unfinished/private/state" / site / "privacy.jsonl" for site in SITES}
    before = {site: account.read_text() for site, account in accounts.items()}
    results = resumed(root, "private", expected)
    for site, account in accounts.items():
        spending, old = results["sites"][site]["privacy"], expected["sites"][site]["privacy"]
        assert old["before_this_run"] > 0
        assert {key: spending[key] for key in old} == pytest.approx(old, rel=0.01)
        assert account.read_text().startswith(before[site])


def test_remembered_splits_hold_for_old_images_and_their_patients(root, recorded, tmp_path):
    assert archive.splits(root / "data/grown", tmp_path / "manifest.csv") == recorded["splits"]


def test_an_approved_study_keeps_its_id(root, recorded):
    ids = {file.name: load_study(file).fingerprint for file in (root / "approved").iterdir()}
    assert ids == recorded["approvals"]


def test_a_site_kit_passes_its_checks(root, monkeypatch):
    def offline(*arguments, **options):
        raise socket.gaierror("this kit's server is made up")

    monkeypatch.setattr(socket, "getaddrinfo", offline)
    verdicts = {verdict.subject: verdict for verdict in api.check_site(root / "kits/site")}
    for subject in ("Kit", "Versions", "Settings", "Site file", "Dataset phantoms"):
        assert verdicts[subject].passed, verdicts[subject].detail


@pytest.mark.parametrize("kit", ["site", "server"])
def test_every_class_that_a_kit_names_exists(root, kit):
    resources = resources_of(root, kit)
    paths = class_paths(resources) | set(resources["class_allow_list"])
    assert any(path.startswith("fedscan.provision.") for path in paths)
    assert [path for path in paths if not isinstance(pydoc.locate(path), type)] == []


@pytest.mark.parametrize("settings", [(), ("strategy=fedbn", "topology=edges"), ("encryption=false",)])
def test_kits_allow_every_class_of_a_new_job(root, tmp_path, settings):
    api.export(root / "studies/segmentation.yaml", tmp_path / "job", settings=settings)
    for kit, side in (("site", "client"), ("server", "server")):
        paths = class_paths(json.loads((tmp_path / f"job/app/config/config_fed_{side}.json").read_text()))
        assert paths
        assert paths <= set(resources_of(root, kit)["class_allow_list"])


def resumed(root, name, expected):
    """The results, once they are known to hold the run's own rounds, settings and cases."""
    run = root / "unfinished" / name
    before, rounds = results_of(run), expected["study"]["rounds"]
    run_study(root / "studies" / f"{name}.yaml", sites_of(root, name), run, f"rounds={rounds}", resume=True)
    results = results_of(run)
    assert (results["status"], results["run"]) == ("finished", before["run"])
    assert len(results["rounds"]) == len(expected["rounds"]) > len(before["rounds"]) > 0
    for entry, old in zip(results["rounds"], before["rounds"], strict=False):
        assert (entry["loss"], entry["bytes_up"]) == (old["loss"], old["bytes_up"])
        assert entry["seconds"] == expected["rounds"][entry["round"] - 1]["seconds"], "the round was trained again"
    for key in ("rounds", "image_size", "batch_size", "epochs", "augmentation", "strategy", "encryption"):
        assert results["study"][key] == expected["study"][key], key
    for site in SITES:
        assert results["sites"][site]["data"]["cases"] == before["sites"][site]["data"]["cases"]
    return results


def distance(first, second):
    """Over the kernels. A bias before BatchNorm has only rounding errors for a gradient, which Adam magnifies."""
    kernels = [name for name, tensor in second.items() if tensor.ndim > 1]
    return np.linalg.norm(np.concatenate([(first[name] - second[name].astype(float)).ravel() for name in kernels]))


def numbers(row, keys):
    return {key: float(row[key]) for key in keys}


def resources_of(root, kit):
    return json.loads((root / "kits" / kit / "local/resources.json.default").read_text())


def class_paths(config):
    return set(re.findall(r'"path": "(\w+(?:\.\w+)+)"', json.dumps(config)))
