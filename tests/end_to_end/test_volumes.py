"""Volumes, from a study that says next to nothing to masks on each input's own grid."""

import json
from functools import partial

import highdicom
import nibabel
import numpy as np
import onnxruntime
import pytest
import torch
from monai.metrics import compute_dice

from fedscan import api
from fedscan.artifacts.model import load_model
from fedscan.errors import FedscanError, RunError
from fedscan.tasks import trained_task
from fedscan.training.datamodule import SiteDataModule
from tests.end_to_end.tools import assert_same_model, results_of, rows_of, run, simulation
from tests.in_process import Federation, run_study
from tests.made_up import write, write_dicom
from tests.made_up_organs import NUMBERS, SPACING, organs, read_volume_in_ras, write_organs, write_volume

QUICK = ["model.width=8", "rounds=3", "epochs=8", "batch_size=4", "optimizer.learning_rate=0.02"]
BRIEF = ["model.width=2", "rounds=2", "epochs=1"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write(tmp_path_factory.mktemp("study") / "mine.yaml", "dataset: mine")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Each stores its volumes its own way, and no patient of the third has a box."""
    root = tmp_path_factory.mktemp("organs")
    options = {"a": {}, "b": {"axes": "LPS"}, "c": {"axes": "PIR", "present": ["ball"]}}
    return {
        name: write_organs(root / name, range(10 * n, 10 * n + 10), channels=("t1", "t2"), **options[name])
        for n, name in enumerate(options)
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory, study, sites):
    """In the simulator."""
    out = tmp_path_factory.mktemp("runs") / "organs"
    return out, run("fedscan", *simulation(study, sites, out, *QUICK, "rounds=4"))


def test_the_plan_is_printed_stored_and_shown_and_each_class_is_scored(trained):
    out, printed = trained
    results, card = results_of(out), json.loads((out / "model/model.json").read_text())
    assert results["encrypted"] and min(results["test"][f"dice:{name}"] for name in NUMBERS) > 0.8
    assert results["test"]["dice"] == pytest.approx(np.mean([results["test"][f"dice:{name}"] for name in NUMBERS]))
    assert (
        "dice:box" not in results["sites"]["c"]["test"] and sum(results["sites"]["c"]["data"]["cases"].values()) == 10
    )
    assert card["preprocessing"]["spacing_mm"] == list(SPACING) and card["target"]["numbers"] == [2, 5]
    assert card["network"]["name"] == "dynunet" and "patch_size" in card["plan"] and "rounds" not in card["plan"]
    page = (out / "report.html").read_text()
    assert all("at 1.5×1.5×2 mm" in text for text in (printed, page)) and "Worst: Dice" in page


def test_however_a_volume_is_stored_its_mask_is_the_same_and_on_its_own_grid(trained, tmp_path):
    image, truth = organs(99)
    for axes in ("RAS", "LPS", "PIR"):
        for channel in range(2):
            write_volume(tmp_path / f"in/{axes}_{channel:04}.nii.gz", image * (1 + channel), axes)
    run("fedscan", "predict", trained[0], tmp_path / "in", "--out", tmp_path / "out")
    found = read_volume_in_ras(tmp_path / "out/RAS_mask.nii.gz")
    for axes in ("LPS", "PIR"):
        mask, source = (
            nibabel.load(tmp_path / f"out/{axes}_mask.nii.gz"),
            nibabel.load(tmp_path / f"in/{axes}_0000.nii.gz"),
        )
        assert mask.shape == source.shape and np.allclose(mask.affine, source.affine)
        assert np.array_equal(read_volume_in_ras(mask.get_filename()), found)
    assert set(np.unique(found)) == {0, 2, 5} and np.mean(found == truth) > 0.97
    assert float(rows_of(tmp_path / "out/masks.csv")[0]["ml_box"]) == pytest.approx(
        np.sum(found == 5) * 4.5e-3, abs=1e-3
    )


def test_a_volume_at_another_spacing_is_resampled_there_and_back(trained, tmp_path):
    image, truth = (values.repeat(2, axis=0).repeat(3, axis=2) for values in organs(98))
    files = [write_volume(tmp_path / f"fine_000{n}.nii.gz", image, "SAL", (0.75, 1.5, 2 / 3)) for n in range(2)]
    (written,) = api.predict(trained[0], files, tmp_path / "out").images
    assert np.mean(read_volume_in_ras(written.mask) == truth) > 0.97


def test_evaluate_gives_monais_dice_of_what_predict_writes(trained, tmp_path):
    data = write_organs(tmp_path / "new", range(90, 94), axes="ILA", channels=("t1", "t2"))
    scores = api.evaluate(trained[0], data).summary()
    masks = [item.mask for item in api.predict(trained[0], [data], tmp_path / "out").images]
    found, truth = (
        torch.tensor(np.array([[read_volume_in_ras(file) == number for number in NUMBERS.values()] for file in files]))
        for files in (masks, sorted(data.glob("labelsTr/*")))
    )
    expected = compute_dice(found, truth).mean(dim=0).tolist()
    assert [scores["dice:ball"], scores["dice:box"], scores["dice"]] == pytest.approx([*expected, np.mean(expected)])


def test_inputs_that_the_model_cannot_take_are_named(trained, tmp_path):
    inputs = [write(tmp_path / "flat.png"), write_volume(tmp_path / "one.nii.gz", organs(0)[0])]
    causes = [issue.cause for issue in api.predict(trained[0], inputs, tmp_path / "out").findings]
    assert len(causes) == 2 and "2D image" in causes[0] and not list(tmp_path.glob("out/*_mask*"))
    with pytest.raises(FedscanError, match="it has t2, t1, and the model takes t1, t2"):
        api.evaluate(trained[0], write_organs(tmp_path / "swapped", [97, 98], channels=("t2", "t1")))


def test_onnx_gives_the_same_logits(trained, tmp_path):
    session = onnxruntime.InferenceSession(api.onnx(trained[0], tmp_path / "model.onnx"))
    card, weights = load_model(trained[0])
    card.inference.precision = "fp32"
    task = trained_task(card, weights)
    patches = task.example_input()[:1]
    assert session.run(None, {"image": patches.numpy()})[0] == pytest.approx(task(patches).detach().numpy(), abs=1e-3)


def test_too_many_logits_for_memory_are_decided_a_slab_at_a_time(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("fedscan.tasks.segmentation.volumes._MOST_LOGITS", 3 * 20 * 22 * 12)
    assert api.evaluate(trained[0], write_organs(tmp_path, [97], channels=("t1", "t2"))).summary()["dice"] > 0.75


@pytest.mark.usefixtures("no_reports")
def test_a_ct_is_windowed_by_its_values_and_a_series_gets_one_seg(study, tmp_path):
    data = write_organs(tmp_path / "ct", range(10), channels=("CT",))
    results = run_study(study, {"a": data}, tmp_path / "run", *QUICK, "rounds=6")
    window = results.plan.preprocessing.intensity[0]
    assert window.kind == "window" and window.low < 40 and window.high > 200
    image, truth = organs(96)
    for z in range(image.shape[2]):  # DICOM's axes run left and back.
        geometry = {"PixelSpacing": [1.5, 1.5], "SeriesInstanceUID": "1.2.3"}
        write_dicom(
            tmp_path / f"scan/{99 - z}.dcm", np.ascontiguousarray(image[::-1, ::-1, z].T), z=2.0 * z, **geometry
        )
    prediction = api.predict(tmp_path / "run/sites/a", [tmp_path / "scan"], tmp_path / "out")
    found = read_volume_in_ras(prediction.images[0].mask)
    assert not prediction.findings and np.mean(found == truth) > 0.97
    (seg,) = map(highdicom.seg.segread, tmp_path.glob("out/*.dcm"))
    assert [item.SegmentLabel for item in seg.SegmentSequence] == list(NUMBERS)
    assert seg.pixel_array.sum() == np.count_nonzero(found) and " ml" in seg.SegmentSequence[0].SegmentDescription


@pytest.mark.usefixtures("no_reports")
def test_regions_overlap_and_are_painted_in_their_order(study, tmp_path):
    regions = {"labels": {"both": [2, 5], "box": 5}, "regions_class_order": [2, 5]}
    data = write_organs(tmp_path / "data", range(10), **regions)
    results = run_study(study, {"a": data}, tmp_path / "run", *QUICK, "rounds=6")
    assert not results.plan.target.exclusive and min(results.test["dice:both"], results.test["dice:box"]) > 0.8
    api.predict(tmp_path / "run/sites/a", [data / "imagesTr/case0_0000.nii.gz"], tmp_path / "out")
    painted, both = (read_volume_in_ras(tmp_path / f"out/case0_mask{end}.nii.gz") for end in ("", "_both"))
    assert np.mean(painted == organs(0)[1]) > 0.97 and both[painted == 5].mean() > 0.9


@pytest.mark.usefixtures("no_reports")
def test_a_structure_that_a_site_did_not_annotate_is_not_taught_as_background(study, tmp_path):
    sites = {
        "a": write_organs(tmp_path / "a", range(8)),
        "b": write_organs(tmp_path / "b", range(10, 26), drawn=["ball"]),
    }
    silent = run_study(study, sites, tmp_path / "silent", *QUICK, "rounds=10", "epochs=4")
    sites["b"] = write(tmp_path / "b.yaml", "datasets: {mine: {path: b, unannotated: [box]}}")
    said = run_study(study, sites, tmp_path / "said", *QUICK, "rounds=10", "epochs=4")
    assert silent.test["dice:box"] < 0.5 and said.test["dice:box"] > 0.8 and "dice:box" not in said.sites["b"].test


@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize(
    "settings",
    [
        ["strategy=fedbn"],
        ["strategy=fedprox", "topology=serverless"],
        ["model.name=segresnet", "model.args={blocks_down: [1, 1, 1], blocks_up: [1, 1]}", "baselines=true"],
        ["spatial_dims=2", "model.name=unet", "topology=edges", "edges=1"],
        ["patch_size=[16, 16, 8]", "spacing_mm=[1, 1, 2]", "normalisation=percentiles", "cross_validation.folds=2"],
    ],
    ids=lambda settings: settings[0],
)
def test_strategies_networks_and_overrides_train_on_volumes(study, sites, tmp_path, settings):
    results = run_study(study, {name: sites[name] for name in "ab"}, tmp_path, *BRIEF, "epochs=3", *settings)
    first, last = (sum(entry.loss.values()) for entry in results.rounds)
    assert last < first and {"dice:ball", "dice:box"} <= set(results.test)


@pytest.mark.usefixtures("no_reports")
def test_patches_train_under_differential_privacy(study, sites, tmp_path):
    results = run_study(study, {"a": sites["a"]}, tmp_path, *BRIEF, "batch_size=4", "privacy.epsilon=8")
    assert 7 < results.sites["a"].privacy.epsilon <= 8 and "dice" in results.test


@pytest.mark.usefixtures("no_reports")
def test_a_resumed_run_keeps_its_plan_and_loader_workers_change_nothing(study, sites, tmp_path, monkeypatch):
    two = {name: sites[name] for name in "ab"}
    whole = run_study(study, two, tmp_path / "whole", *BRIEF, "rounds=3")
    broken = Federation(study, two, tmp_path / "broken", *BRIEF, "rounds=3")
    broken.is_away = lambda step, request, site: getattr(request, "round", 0) == 3
    with pytest.raises(RunError):
        broken.run()
    monkeypatch.setattr("fedscan.planning.volumes._TRIM", 2)
    monkeypatch.setattr(
        "fedscan.federation.client.session.SiteDataModule", lambda *a, **k: partial(SiteDataModule, *a, **k)(workers=2)
    )
    assert run_study(study, two, tmp_path / "broken", *BRIEF, "rounds=3", resume=True).plan == whole.plan
    assert_same_model(tmp_path / "broken/sites/a/model", tmp_path / "whole/sites/a/model")


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"channels": ("t1",)}, "Site z has 1 channel, against 2 channels at a, b. Give every site the same"),
        ({"channels": ("t2", "t1")}, "Site z has t2, t1, against t1, t2"),
        (
            {"channels": ("t1", "t2"), "labels": {"kugel": 2, "kiste": 5}},
            "Site z: its masks hold kugel, kiste.*label_map",
        ),
    ],
)
def test_a_site_whose_data_differs_is_named_before_training(study, sites, tmp_path, odd, cause):
    federation = {"a": sites["a"], "b": sites["b"], "z": write_organs(tmp_path / "z", range(5), **odd)}
    with pytest.raises(FedscanError, match=cause):
        run_study(study, federation, tmp_path / "run", *BRIEF)
    assert not results_of(tmp_path / "run")["rounds"]


def test_a_time_series_is_refused(study, sites, tmp_path):
    for seed in range(3):
        image, labels = organs(seed)
        write_volume(tmp_path / f"cine/images/{seed}.nii.gz", np.stack([image] * 5, axis=3))
        write_volume(tmp_path / f"cine/masks/{seed}.nii.gz", labels)
    with pytest.raises(RunError, match=r"Site cine: .*time series"):
        run_study(study, {"a": sites["a"], "cine": tmp_path / "cine"}, tmp_path / "run", *BRIEF)


def test_real_glioma_keeps_its_channels_and_its_patients(real_data, tmp_path):
    checked = api.check(real_data / "glioma/CS", preview=tmp_path).summary()
    assert (checked["usable"], checked["groups"], checked["channels"]) == (13, 13, 3) and checked["splits"]["test"]
    mask = nibabel.load(tmp_path / "CS_4941_mask.nii.gz")
    assert np.array_equal(mask.dataobj, nibabel.load(real_data / "glioma/CS/labelsTr/CS_4941.nii.gz").dataobj)
