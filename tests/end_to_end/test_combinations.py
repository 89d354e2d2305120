"""Every task through every strategy and topology, with and without encryption."""

import itertools
from dataclasses import replace
from typing import get_args

import pytest

from fedscan import api, registry
from fedscan.config.study import Study, load_study
from fedscan.data.manifest import write_manifest
from fedscan.errors import StudyError
from tests.end_to_end.tools import assert_same_model
from tests.in_process import TINY, run_study

TASKS, TOPOLOGIES = (get_args(Study.model_fields[key].annotation) for key in ("task", "topology"))
STRATEGIES = sorted(registry.registered("fedscan.strategies"))


@pytest.mark.usefixtures("narrow_yolo", "no_reports")
@pytest.mark.parametrize(("task", "strategy"), list(itertools.product(TASKS, STRATEGIES)))
def test_each_combination_learns_or_is_refused_when_read(task, strategy, tiny_study, hospitals, tmp_path):
    """The sums are exact, so every topology must give the very model that is shown to learn."""
    settings = [*TINY[task], f"strategy={strategy}", "rounds=2"]
    settings += ["generation.trial_rounds=0"] * (task == "generation")
    sites = {name: hospitals[name] for name in "bc"}
    # A strategy is the same to every topology's sum, so each strategy takes one of them in the clear.
    in_the_clear = [(TOPOLOGIES[STRATEGIES.index(strategy) % len(TOPOLOGIES)], False)]
    for topology, encryption in [*((topology, True) for topology in TOPOLOGIES), *in_the_clear]:
        chosen, out = (
            [*settings, f"topology={topology}", f"encryption={encryption}", *["edges=1"] * (topology == "edges")],
            tmp_path / f"{topology}-{encryption}",
        )
        if (task, strategy) == ("generation", "fedbn"):
            with pytest.raises(StudyError, match="no BatchNorm"):
                load_study(tiny_study, chosen)
            continue
        results = run_study(tiny_study, sites, out, *chosen)
        assert results.encrypted == encryption and bool(results.rounds[0].added_by) == (topology != "star")
        assert_same_model(out / "sites" / "b" / "model", tmp_path / "star-True" / "sites" / "b" / "model")
        if task == "generation":  # Its losses are a contest's. Untrained, it draws images of far more contrast.
            assert results.test["nearness"] < 1.2 and 0.1 < results.test["variance"] < 10
        else:
            first, last = (sum(entry.loss.values()) for entry in results.rounds)
            assert last < first


@pytest.mark.usefixtures("narrow_yolo")
@pytest.mark.parametrize("task", ["classification", "detection", "generation"])
def test_a_site_with_one_patient_trains_in_every_fold_and_gets_its_report(task, tiny_study, hospitals, tmp_path):
    write_manifest(
        tmp_path / "one.csv",
        [replace(case, patient="x", group="", split=None) for case in api.check(hospitals["a"]).cases[:6]],
    )
    settings = [*TINY[task], "rounds=1", "epochs=1", "cross_validation.folds=2", "baselines=true", "encryption=false"]
    results = run_study(tiny_study, {"one": tmp_path / "one.csv", "c": hospitals["c"]}, tmp_path / "run", *settings)
    assert results.stages["fold-1-2"].rounds[0].sites == ["c", "one"] and not results.sites["one"].held_out
    assert "Cross-validation" in (tmp_path / "run" / "sites" / "one" / "report.html").read_text()
