import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

from fedscan import api
from fedscan.artifacts.model import load_model, save_model
from fedscan.config.study import load_study
from fedscan.errors import FedscanError
from fedscan.tasks import build_task
from tests.end_to_end.tools import results_of, run


@pytest.fixture
def model(plain_run, tmp_path):
    return shutil.copytree(plain_run / "model", tmp_path / "model")


def test_the_report_evaluate_and_predict_agree(model, plain_run, hospitals, tmp_path):
    reported = results_of(plain_run)["sites"]["a"]["test"]["dice"]
    assert json.loads(run("fedscan", "evaluate", model, hospitals["a"], "--split", "test", "--json"))[
        "dice"
    ] == pytest.approx(reported, abs=2e-3)
    run("fedscan", "predict", model, hospitals["a"], "--out", tmp_path / "out")
    assert len(list(tmp_path.glob("out/*_mask.png"))) == len(list(tmp_path.glob("out/*_overlay.png"))) == 72
    dice = []
    for row in csv.DictReader((plain_run / "sites" / "a" / "manifest.csv").read_text().splitlines()):
        if row["split"] == "test" and row["label"] != "normal":
            predicted = tmp_path / "out" / row["image"].rpartition("/")[2].replace(".png", "_mask.png")
            dice.append(f1_score(*(np.array(Image.open(path)).ravel() > 0 for path in (row["mask"], predicted))))
    assert np.mean(dice) == pytest.approx(reported, abs=2e-3)


def test_same_stems_do_not_collide_and_a_bad_file_costs_only_itself(model, hospitals, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"no image")
    inputs = [hospitals[name] / "images" / "phantom-000.png" for name in "ab"]
    output = run(
        "fedscan", "predict", model, *inputs, tmp_path / "broken.png", "--out", tmp_path / "out", succeeds=False
    )
    assert "broken.png: cannot be read" in output
    masks = [tmp_path / "out" / name for name in ("phantom-000_mask.png", "phantom-000-2_mask.png")]
    assert [Image.open(mask).size for mask in masks] == [Image.open(image).size for image in inputs]
    with pytest.raises(FedscanError, match="nothing is overwritten"):
        api.predict(model, inputs, tmp_path / "out")


def test_a_model_of_regions_takes_a_box(model, tiny_study, hospitals, tmp_path):
    save_model(model, build_task(load_study(tiny_study, ["segmentation.roi_margin=10"])).card, load_model(model)[1])
    case = next(case for case in api.check(hospitals["a"]).cases if case.label == "benign")
    with pytest.raises(FedscanError, match="Give --box"):
        api.predict(model, [case.image], tmp_path / "none")
    x0, y0, x1, y1 = Image.open(case.masks[0]).getbbox()
    (tmp_path / "boxes.csv").write_text(f"Image;X0;Y0;X1;Y1\n{case.image.name};{x0};{y0};{x1};{y1}")
    by_option = api.predict(model, [case.image], tmp_path / "1", box=f"{x0},{y0},{x1},{y1}", gmm=True).images[0]
    by_table = api.predict(model, [case.image], tmp_path / "2", boxes=tmp_path / "boxes.csv", gmm=True).images[0]
    left, top, right, bottom = Image.open(by_option.mask).getbbox()
    assert x0 - 10 <= left < right <= x1 + 10 and y0 - 10 <= top < bottom <= y1 + 10
    assert by_option.mask.read_bytes() == by_table.mask.read_bytes()
    assert len(Image.open(next(tmp_path.glob("1/*_saliency.png"))).getcolors()) == 5


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", "cut", "cannot be read"),
        ("model.json", "{", "damaged"),
        ("model.json", '{"format": 9}', "newer"),
    ],
)
def test_a_damaged_model_is_named(model, hospitals, file, content, cause):
    (model / file).write_text(content)
    with pytest.raises(FedscanError, match=f"{file}: .*{cause}"):
        api.evaluate(model, hospitals["a"])
