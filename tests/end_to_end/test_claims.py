"""What a run and `evaluate` say about the cases that they scored."""

import re
import shutil

import pytest

from fedscan import api
from fedscan.artifacts.model import load_model
from fedscan.errors import DataError, RunError
from tests.end_to_end.tools import rows_of
from tests.in_process import FROZEN, TINY, run_study
from tests.made_up import lesion, texture, write


def words_of(run):
    return " ".join(re.sub(r"<[^>]*>", "", api.report(run).read_text()).split())


def write_site(folder, numbers):
    for number in numbers:
        write(folder / f"images/{number}.png", texture(number))
        write(folder / f"masks/{number}.png", lesion())
    return folder


def test_shared_images_lie_on_one_side_and_evaluate_leaves_out_what_was_seen(tiny_study, tmp_path):
    sites = {"a": write_site(tmp_path / "a", range(30)), "b": write_site(tmp_path / "b", range(10, 45))}
    settings, run = [*TINY["segmentation"], "rounds=1", "epochs=1", "encryption=false"], tmp_path / "run"
    run_study(tiny_study, sites, run, *settings)
    a, b = (
        {row["image"].rpartition("/")[2]: row["split"] for row in rows_of(run / f"sites/{site}/manifest.csv")}
        for site in sites
    )
    assert all(a[name] == b[name] for name in a.keys() & b.keys())
    assert sum("another site" in row["cause"] for row in rows_of(run / "sites/b/findings.csv")) == 20
    said = words_of(run)
    assert "40 images have a copy at another site" in said and "No earlier run has scored" in said
    assert "Patient ids are lacking at a, b" in said and "share no patient" not in said

    # Another folder of the same images splits otherwise, and the model has been moved.
    whole, tested = write_site(tmp_path / "whole", range(50)), list((a | b).values()).count("test")
    model = shutil.copytree(run / "sites/a/model", tmp_path / "elsewhere/model")
    scored = api.evaluate(model, whole)
    assert (scored.cases, scored.seen_scored, scored.seen_left_out) == (tested + 5, 0, 45 - tested)
    assert tested <= api.evaluate(model, whole, split="test").cases <= tested + 5
    assert api.evaluate(model, whole, split="train").seen_scored == list((a | b).values()).count("train")
    with pytest.raises(DataError, match="every case"):
        api.evaluate(model, write_site(tmp_path / "seen", [int(n[:-4]) for n in a if a[n] == "train"]))

    run_study(tiny_study, sites, run, *settings, "rounds=2", resume=True)
    assert "scored by 2 runs or resumed runs" in words_of(run)


def test_no_case_that_the_starting_model_saw_is_tested_on(tiny_study, tmp_path):
    settings = [*TINY["segmentation"], "rounds=1", "epochs=1", "encryption=false"]

    def splits(name, numbers, *more):
        run_study(tiny_study, {"a": write_site(tmp_path / name, numbers)}, tmp_path / f"{name}-run", *settings, *more)
        rows = rows_of(tmp_path / f"{name}-run/sites/a/manifest.csv")
        return {row["image"].rpartition("/")[2]: row["split"] for row in rows}

    first = splits("first", range(30))
    second = splits("second", range(10, 60), f"model.start_from={tmp_path}/first-run/sites/a/model")
    assert {first.get(name, "test") for name in second if second[name] == "test"} == {"test"}
    assert any("start_from" in row["cause"] for row in rows_of(tmp_path / "second-run/sites/a/findings.csv"))
    unseen = [name for name in first if first[name] == second.get(name, "test") == "test"]
    assert api.evaluate(tmp_path / "second-run/sites/a/model", tmp_path / "first").cases == len(unseen)


def test_no_run_starts_with_nothing_to_test_on_unless_the_study_says_so(tiny_study, tmp_path):
    sites, settings = (
        {"a": write_site(tmp_path / "a", range(2))},
        [*TINY["segmentation"], "rounds=1", "encryption=false"],
    )
    with pytest.raises(RunError, match="No site has a test case"):
        run_study(tiny_study, sites, tmp_path / "refused", *settings)
    assert run_study(tiny_study, sites, tmp_path / "run", *settings, "allow_empty_splits=true").status == "finished"


def test_every_saved_classifier_calls_at_its_reported_threshold(tiny_study, hospitals, tmp_path):
    settings = [*FROZEN, "rounds=1", "fine_tune_epochs=1", "encryption=false"]
    results = run_study(tiny_study, hospitals, tmp_path, *settings)
    for model, folder in {"own": "model", "global": "global-model"}.items():
        assert load_model(tmp_path / "sites/b" / folder)[0].threshold == results.together[model].threshold is not None
    assert "each site&#39;s own fine-tuned model" in words_of(tmp_path)
    rows = rows_of(api.predict(tmp_path / "sites/b/model", [hospitals["b"]], tmp_path / "out").table)
    threshold = results.together["own"].threshold
    assert [row["label"] == "malignant" for row in rows] == [float(row["p_malignant"]) >= threshold for row in rows]
    assert not any(file.stat().st_mode & 0o077 for file in (tmp_path / "out", *(tmp_path / "out").iterdir()))
