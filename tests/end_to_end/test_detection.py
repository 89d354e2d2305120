import numpy as np
import pytest
from PIL import Image

from fedscan import api
from fedscan.artifacts.model import load_model, members_of
from fedscan.config.site import Policy
from fedscan.errors import RunError
from fedscan.metrics.detection import overlap
from tests.end_to_end.tools import assert_same_model, rows_of, weights_of
from tests.in_process import TINY, Federation, run_study
from tests.made_up import write_breakhis

pytestmark = pytest.mark.usefixtures("narrow_yolo")
PRUNED = [*TINY["detection"], "pruning={keep: 0.45, blocks: 0.3}"]


def test_paper_3s_training_finds_lesions_at_half_the_bytes(tiny_study, hospitals, tmp_path):
    settings = [
        *PRUNED,
        "image_size=64",
        "rounds=5",
        "epochs=4",
        "pruning.after_round=2",
        "optimizer.learning_rate=0.01",
    ]
    settings += ["warm_up_passes=1", "ensemble=true", "balance=oversample"]
    results = run_study(tiny_study, hospitals, tmp_path / "run", *settings)
    assert results.warm_up == results.ensemble == ["a", "b", "c"] and results.best_round > 2
    assert results.rounds[-1].bytes_up < 0.55 * results.rounds[0].bytes_up
    assert all(results.overall(model)["ap50"].value > 0.4 for model in ("own", "ensemble"))
    assert results.overall("unpruned")
    site = tmp_path / "run" / "sites" / "a"
    assert all(
        text in (site / "report.html").read_text() for text in ("AP50, any lesion", "The surest find", "after pruning")
    )
    assert len(members_of(load_model(site / "ensemble-model")[1])) == 3
    assert api.evaluate(site, hospitals["a"], split="test").scores["ap50"].value == pytest.approx(
        results.sites["a"].test["ap50"], abs=0.1
    )

    cases = [case for case in api.check(hospitals["c"]).cases if case.label != "normal"]
    for model in ("model", "ensemble-model"):
        api.predict(site / model, [case.image for case in cases], tmp_path / model)
        rows = rows_of(tmp_path / model / "boxes.csv")
        assert list(rows[0]) == ["image", "label", "score", "x0", "y0", "x1", "y1"]
        surest = {row["image"]: [float(corner) for corner in list(row.values())[3:]] for row in reversed(rows)}
        truths = np.array([Image.open(case.masks[0]).getbbox() for case in cases])
        assert np.median(overlap(np.array([surest[str(case.image)] for case in cases]), truths).diagonal()) > 0.5


@pytest.mark.usefixtures("no_reports")
def test_a_pruned_run_resumes_to_the_unbroken_model_and_takes_back_a_site_that_missed_the_pruning(
    tiny_study, hospitals, tmp_path
):
    sites = {name: hospitals[name] for name in "bc"}
    settings = [*PRUNED, "rounds=4", "epochs=1", "strategy=fedbn", "pruning.after_round=1"]
    run_study(tiny_study, sites, tmp_path / "whole", *settings)
    for number in (2, 3):
        broken = Federation(tiny_study, sites, tmp_path / "broken", *settings, resume=number > 2)
        broken.is_away = lambda step, request, site, number=number: (request.round, site) == (number, "c")
        with pytest.raises(RunError, match="Site c"):
            broken.run()
    run_study(tiny_study, sites, tmp_path / "broken", *settings, resume=True)
    assert_same_model(tmp_path / "broken/sites/c/model", tmp_path / "whole/sites/c/model")

    late = Federation(tiny_study, sites, tmp_path / "late", *settings, "quorum=1")
    late.is_away = lambda step, request, site: (request.round, site) == (2, "c")
    assert [entry.sites for entry in late.run().rounds] == [["b", "c"], ["b"], ["b", "c"], ["b", "c"]]


def test_sites_that_do_not_share_their_model_still_train_with_a_frozen_backbone(
    tiny_study, hospitals, tmp_path, monkeypatch
):
    monkeypatch.setattr(Policy, "allowing_everything", Policy)
    settings = [*TINY["detection"], "model.backbone=resnet10t", "model.pretrained=false", "model.frozen=true"]
    results = run_study(tiny_study, hospitals, tmp_path, *settings, "rounds=1", "warm_up_passes=1", "ensemble=true")
    assert not results.warm_up and not results.ensemble and "no warm-up" in api.report(tmp_path).read_text()
    (tmp_path / "job/app/config/start.safetensors").rename(tmp_path / "model.safetensors")
    start, end = weights_of(tmp_path), weights_of(tmp_path / "sites/a/model")
    assert all(np.array_equal(start[name], end[name]) for name in start if name.startswith("encoder."))
    assert b"encoder." not in (tmp_path / "state/server/round-1.safetensors").read_bytes()


@pytest.mark.usefixtures("no_reports")
def test_a_breakhis_image_is_one_box_and_is_scored_by_magnification(tmp_path):
    small = ["image_size=32", "rounds=4", "epochs=8", "model={name: yolov6-n}", "split.test=0.3", "pruning=null"]
    sites = {"one": write_breakhis(tmp_path / "data")}
    results = run_study(
        "histopathology-detection-yolov6", sites, tmp_path / "run", *small, "optimizer.learning_rate=0.01"
    )
    assert results.test["ap50"] > 0.9
    assert all(results.overall("own")[f"accuracy@{stratum}"].cases == 4 for stratum in ("40x", "100x", "200x", "400x"))
