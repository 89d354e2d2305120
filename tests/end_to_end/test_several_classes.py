"""Several classes in 2D masks, colour, several labels for one case, and classification of whole volumes."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from fedscan import api
from fedscan.artifacts.model import load_model
from tests.end_to_end.tools import rows_of
from tests.in_process import run_study
from tests.made_up import write
from tests.made_up_organs import NUMBERS, organs, write_findings, write_organ_pictures

LABELLING = ["task=classification", "labels=[ball, box]", "batch_size=8", "optimizer.learning_rate=0.005"]
STRATEGIES = ["fedavg", "fedbn", "fedprox"]


@pytest.fixture
def study(tmp_path):
    return write(tmp_path / "mine.yaml", "dataset: mine\nimage_size: 32\nrounds: 4\nepochs: 6")


@pytest.mark.parametrize(("strategy", "colour"), zip(STRATEGIES, (True, False, False), strict=True))
def test_mask_values_with_no_names_become_classes(study, tmp_path, strategy, colour):
    sites = {
        name: write_organ_pictures(tmp_path / name, range(n, n + 16), colour=colour)
        for n, name in ((0, "a"), (20, "b"))
    }
    settings = ["model={name: unet, width: 4}", "batch_size=4", "optimizer.learning_rate=0.01", "rounds=6"]
    results = run_study(study, sites, tmp_path / "run", *settings, f"strategy={strategy}")
    assert results.plan.preprocessing.colour == colour and min(results.test["dice:2"], results.test["dice:5"]) > 0.7
    (written,) = api.predict(tmp_path / "run/sites/a", [sites["a"] / "images/0.png"], tmp_path / "out").images
    assert np.mean(np.array(Image.open(written.mask)) == organs(0, (40, 48))[1]) > 0.93


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_image_can_have_several_labels_or_none(study, tmp_path, strategy):
    sites = {name: write_findings(tmp_path / name, range(n, n + 40)) for n, name in ((0, "a"), (40, "b"))}
    network = "model={name: test_resnet, stages: 3, pretrained: false}"
    results = run_study(study, sites, tmp_path / "run", *LABELLING, network, f"strategy={strategy}")
    assert results.test["auc"] > 0.9 and len(load_model(tmp_path / "run/sites/a")[0].threshold) == 2
    assert "its own threshold" in (tmp_path / "run/sites/a/report.html").read_text()

    new = write_findings(tmp_path / "new", range(100, 140))
    api.predict(tmp_path / "run/sites/a", [new / "manifest.csv"], tmp_path / "out")
    rows = rows_of(tmp_path / "out/predictions.csv")
    truth = [[seed >> bit & 1 for bit in range(2)] for seed in range(100, 140)]
    expected = roc_auc_score(truth, [[float(row[f"p_{name}"]) for name in NUMBERS] for row in rows])
    assert api.evaluate(tmp_path / "run/sites/a", new).summary()["auc"] == pytest.approx(expected, abs=0.01)
    assert {"ball|box", ""} <= {row["label"] for row in rows}


@pytest.mark.parametrize(
    ("strategy", "network"),
    [
        ("fedavg", "{name: densenet, width: 4, args: {block_config: [2, 2]}}"),
        ("fedbn", "{name: test_resnet, stages: 3, pretrained: false}"),
        ("fedprox", "{name: test_resnet, stages: 3, pretrained: false}"),
    ],
)
def test_whole_volumes_are_classified(study, tmp_path, strategy, network):
    sites = {name: write_findings(tmp_path / name, range(n, n + 28), volumes=True) for n, name in ((0, "a"), (28, "b"))}
    results = run_study(
        study, sites, tmp_path / "run", *LABELLING, f"model={network}", f"strategy={strategy}", "epochs=3"
    )
    assert results.test["auc"] > 0.8 and sum(results.sites["a"].data.cases.values()) == 28
    api.predict(tmp_path / "run/sites/a", [sites["a"] / "3.nii.gz"], tmp_path / "out")
    assert list(rows_of(tmp_path / "out/predictions.csv")[0]) == ["image", "label", "p_ball", "p_box"]
    assert Image.open(tmp_path / "out/3_gradcam.png").width > 2 * Image.open(tmp_path / "out/3_gradcam.png").height
