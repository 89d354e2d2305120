import numpy as np
import pytest

from fedscan import api
from fedscan.config.site import Policy
from fedscan.errors import RunError, StudyError
from fedscan.federation.context import SiteContext
from fedscan.federation.turnstile import AT_ONCE
from tests.end_to_end.tools import (
    assert_same_model,
    child_with,
    results_of,
    run,
    simulation,
    started,
    wait_for,
    weights_of,
)
from tests.in_process import Federation, run_study

pytestmark = pytest.mark.usefixtures("no_reports")
SMALL = ["model.width=2", "epochs=1", "rounds=3"]


def test_edges_are_participants_without_data_or_a_key_and_change_no_result(tiny_study, hospitals, plain_run, tmp_path):
    run("fedscan", *simulation(tiny_study, hospitals, tmp_path, "topology=edges", "edges=2"))
    assert_same_model(tmp_path / "model", plain_run / "model")
    assert [entry["added_by"] for entry in results_of(tmp_path)["rounds"]] == [["edge-1", "edge-2"]] * 6
    assert {key.parent.name for key in tmp_path.rglob("run.key")} == set("abc")
    sent = (tmp_path / "edges" / "edge-1" / "sent.log").read_text()
    assert sent.count('add: {"added":["a","c"]} and encrypted weights') == len(sent.splitlines()) == 6


def test_between_cloud_rounds_a_hospital_hears_only_from_its_own_edge(tiny_study, hospitals, tmp_path):
    """So one cloud round is the weighted mean of two separate federations."""
    results = run_study(
        tiny_study, hospitals, tmp_path / "all", *SMALL, "topology=edges", "edges=2", "edge_rounds=2", "rounds=1"
    )
    parts, cases = [], []
    for names in ("ac", "b"):
        flat = Federation(
            tiny_study,
            {name: hospitals[name] for name in names},
            tmp_path / names,
            *SMALL,
            "topology=edges",
            "edges=1",
            "edge_rounds=2",
            "rounds=1",
        )
        flat.run()
        parts.append(weights_of(tmp_path / names / "sites" / names[0] / "model")["head.weight"])
        cases.append(sum(results.sites[name].data.cases["train"] for name in names))
    assert weights_of(tmp_path / "all/sites/a/model")["head.weight"] == pytest.approx(
        np.average(parts, axis=0, weights=cases), abs=1e-3
    )


def test_edge_rounds_resume_to_the_unbroken_model_and_parcels_change_nothing(
    tiny_study, hospitals, tmp_path, monkeypatch
):
    settings = [*SMALL, "topology=edges", "edges=1", "edge_rounds=2", "strategy=fedbn"]
    run_study(tiny_study, hospitals, tmp_path / "whole", *settings)
    monkeypatch.setattr("fedscan.federation.server.topology._BATCH_BYTES", 1)
    broken = Federation(tiny_study, hospitals, tmp_path / "broken", *settings)
    broken.is_away = lambda step, request, site: (request.round, request.edge_round, site) == (3, 2, "c")
    with pytest.raises(RunError, match="Site c"):
        broken.run()
    run_study(tiny_study, hospitals, tmp_path / "broken", *settings, resume=True)
    assert_same_model(tmp_path / "broken/sites/a/model", tmp_path / "whole/sites/a/model")


def test_the_turn_rotates_and_passes_on_when_the_adder_dies_holding_the_updates(tiny_study, hospitals, tmp_path):
    run_study(tiny_study, hospitals, tmp_path / "star", *SMALL)
    federation = Federation(tiny_study, hospitals, tmp_path / "peers", *SMALL, "topology=serverless")
    federation.is_away = lambda step, request, site: (step, site) == ("add", "b")
    assert [entry.added_by for entry in federation.run().rounds] == [["a"], ["c"], ["c"]]
    assert_same_model(tmp_path / "peers/sites/a/model", tmp_path / "star/sites/a/model")


def test_a_serverless_run_goes_on_when_a_sites_process_is_killed(tiny_study, hospitals, tmp_path):
    def rounds():
        return results_of(tmp_path)["rounds"]

    with started(
        "fedscan", *simulation(tiny_study, hospitals, tmp_path, *SMALL, "rounds=500", "topology=serverless")
    ) as command:
        wait_for(lambda: rounds() and rounds()[-1]["added_by"] == ["a"])
        child_with(command, "--client b ").kill()  # Its turn is next.
        seen = len(rounds())
        wait_for(lambda: any(entry["sites"] == ["a", "c"] for entry in rounds()[seen:]))
        wait_for(lambda: any(entry["added_by"] == ["b"] for entry in rounds()[seen + 3 :]))


def test_serverless_is_never_deployed_unencrypted(tiny_study, tmp_path):
    with pytest.raises(StudyError, match="always encrypted"):
        api.export(tiny_study, tmp_path / "job", settings=["topology=serverless", "encryption=false"])
    api.export(tiny_study, tmp_path / "job", settings=["topology=serverless"])
    edited = tmp_path / "job/app/config/fedscan.json"
    edited.write_text(edited.read_text().replace('"topology"', '"encryption": false, "topology"'))
    (tmp_path / "local").mkdir()
    (tmp_path / "local" / "fedscan.yaml").write_text("policy: {require_encryption: false}")
    with pytest.raises(RunError, match="always encrypted"):
        SiteContext("a", False, tmp_path, tmp_path / "job/app", "1").admit_study()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [(["topology=serverless"], "share_own_model"), (["topology=edges", "edges=2", "edge_rounds=2"], "fewer edges")],
)
def test_the_default_policy_refuses_sums_that_show_a_sites_update(
    settings, cause, tiny_study, hospitals, tmp_path, monkeypatch
):
    monkeypatch.setattr(Policy, "allowing_everything", Policy)
    with pytest.raises(RunError, match=cause):
        run_study(tiny_study, hospitals, tmp_path, *SMALL, *settings)


def test_many_sites_take_turns_to_upload_and_give_them_back(tiny_study, hospitals, tmp_path):
    dealt = ["--data", hospitals["a"], "--sites", AT_ONCE + 2]
    run("fedscan", *simulation(tiny_study, {}, tmp_path, "epochs=1", "rounds=2"), *dealt)
    log = (tmp_path / "simulator.log").read_text()
    assert log.count("It is the turn of") == 2 * (AT_ONCE + 2) and "ran out" not in log
