import json
import subprocess
import sys

import pytest

from fedscan.config.bundled import bundled
from fedscan.config.study import Study
from fedscan.errors import RunError
from fedscan.federation import messages, steps
from fedscan.federation.app_config import configured
from fedscan.federation.client.admission import admit, step_named
from fedscan.federation.client.handlers import HANDLERS
from fedscan.federation.context import SiteContext
from fedscan.federation.job import JOB_FILE, Job
from fedscan.federation.keys import KEY_HANDLERS
from fedscan.federation.steps import STEPS, ExpectedAggregate, Membership, Role, Sends

EVERYTHING = {  # A study that has every step.
    "dataset": "d",
    "task": "detection",
    "labels": ["benign", "malignant"],
    "strategy": "fedbn",
    "warm_up_passes": 1,
    "baselines": True,
    "ensemble": True,
}


def names(is_wanted):
    return [name for name, step in STEPS.items() if is_wanted(step)]


def deployed_site(kit, *, preflight=False):
    """With the default policy, except that it takes a study with no key."""
    (kit / "local").mkdir()
    site_file = {"datasets": {"d": str(kit)}, "policy": {"require_encryption": False}}
    (kit / "local" / "fedscan.yaml").write_text(json.dumps(site_file))
    Job(run="r", study=Study(**EVERYTHING, encryption=False), preflight=preflight).write(kit / "app" / JOB_FILE)
    return SiteContext("a", is_simulated=False, kit=kit, app=kit / "app", job_id="1")


@pytest.mark.parametrize("name", ["join", *names(lambda step: step.sends_into_sum)])
def test_joining_and_every_step_that_sends_into_a_sum_are_checked_against_min_sites(name, tmp_path):
    site = deployed_site(tmp_path)
    assert admit(STEPS[name], messages.StageRequest(sites=["a", "b", "c"]), site).quorum == 3
    with pytest.raises(RunError, match="min_sites"):
        admit(STEPS[name], messages.StageRequest(sites=["a", "b"]), site)


@pytest.mark.parametrize("name", names(lambda step: step.sends is Sends.OWN_MODEL))
def test_every_step_that_sends_a_sites_own_model_needs_its_consent(name, tmp_path):
    with pytest.raises(RunError, match="share_own_model"):
        admit(STEPS[name], messages.StageRequest(sites=["a", "b", "c"]), deployed_site(tmp_path))


def test_a_site_refuses_steps_that_are_unknown_or_not_its_part_or_not_for_a_preflight(tmp_path):
    for name in ("upload_images", "take_key"):
        with pytest.raises(RunError, match="not part of this study"):
            step_named(name, Role.STUDY)
    with pytest.raises(RunError, match="not part of this study"):
        admit(steps.TRAIN, messages.StageRequest(sites=["a", "b", "c"]), deployed_site(tmp_path, preflight=True))


def test_every_step_has_a_handler_and_a_request_that_its_route_can_read():
    assert {step.name for step in HANDLERS} == set(names(lambda step: step.role is Role.STUDY))
    assert {step.name for step in KEY_HANDLERS} == set(names(lambda step: step.role is Role.KEY_KEEPER))
    for step in HANDLERS:
        assert issubclass(step.request, messages.UpdateRequest if step.sends is Sends.UPDATE else messages.StageRequest)


def test_the_exported_config_gives_each_step_one_executor_and_the_right_filters():
    template = json.loads((bundled("app") / "config" / "config_fed_client.json").read_text())
    config = configured(template, Study(**EVERYTHING, topology="edges"))

    def chains(direction):
        listed = [(name, chain) for chain in config[direction] for name in chain["tasks"]]
        assert len(listed) == len(dict(listed))
        return {name: [entry["path"].split(".")[-1] for entry in chain["filters"]] for name, chain in listed}

    executed = [name for executor in config["executors"] for name in executor["tasks"]]
    assert sorted(executed) == sorted(names(lambda step: step.role is not Role.PREDICTOR))
    receiving = ["warm_up", "train", "validate", "average_norms", "test", "score", "summarise"]
    assert chains("task_data_filters") == {name: ["Decrypt", "Unpack"] for name in receiving}
    assert chains("task_result_filters") == {"train": ["FedBN", "Pack", "Encrypt"]} | {
        name: ["Pack", "Encrypt"] for name in ("warm_up", "average_norms", "share", "tally")
    }


@pytest.mark.parametrize(
    ("step", "fields", "expected"),
    [
        (steps.WARM_UP, {}, None),
        (steps.WARM_UP, {"warmed": 2}, ("warm_up 2", 1)),
        (steps.TRAIN, {"round": 1}, None),
        (steps.TRAIN, {"round": 1, "warmed": 3}, ("warm_up 3", 1)),
        (steps.TRAIN, {"round": 4, "warmed": 3}, ("train 3", 6)),
        (steps.TRAIN, {"round": 4, "edge_round": 2}, ("train 4.1", 3)),
        (steps.VALIDATE, {"round": 5, "stage": "fold-1-2"}, ("fold-1-2 train 4", 6)),
        (steps.AVERAGE_NORMS, {"round": 4}, ("train 4", 6)),
        (steps.TEST, {"round": 4}, ("average_norms 4", 6)),
        (steps.SCORE, {"model": "alone:b"}, ("share alone:b", 1)),
        (steps.SUMMARISE, {"summariser": "a"}, ("tally 0", 6)),
    ],
)
def test_each_step_expects_the_purpose_that_stored_runs_hold(step, fields, expected):
    member = Membership(Study(**EVERYTHING, topology="edges", edges=2, edge_rounds=2), "a", quorum=6)
    found = step.expects(step.request(sites=list("abcdef"), **fields), member)
    assert found == (expected and ExpectedAggregate(*expected))


def test_the_server_imports_neither_pytorch_nor_a_strategy_that_does():
    code = (
        "import sys, fedscan.federation.controller, fedscan.federation.keys; from fedscan import registry\n"
        "for name in registry.registered('fedscan.strategies'): registry.load('fedscan.strategies', name).STRATEGY\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
