import json
import shutil
import time
import zipfile

import pytest

from fedscan import api
from fedscan.errors import RunError
from fedscan.federation.context import SiteContext
from fedscan.federation.job import Job
from tests.end_to_end.consortium import SERVER, Consortium, provision
from tests.end_to_end.tools import (
    assert_same_model,
    child_with,
    results_of,
    rows_of,
    run,
    site_options,
    wait_for,
    wait_for_round,
)
from tests.in_process import FROZEN, TINY
from tests.made_up import write
from tests.made_up_organs import write_organs

MARKER = "zq7marker"


def with_markers(source, folder):
    """The same cases, with the marker in each folder, file name and patient id, and one unreadable image."""
    shutil.copytree(source, folder)
    for path in list(folder.glob("*/*.png")):
        path.rename(path.with_name(path.name.replace("phantom", MARKER)))
    (folder / "images" / f"{MARKER}-cut.png").write_bytes(b"cut")
    manifest = (folder / "manifest.csv").read_text().replace("phantom", MARKER)
    (folder / "manifest.csv").write_text(f"{manifest}images/{MARKER}-cut.png,,normal,{MARKER},,\n")
    return folder


@pytest.fixture(scope="module")
def running(tmp_path_factory, hospitals):
    root = tmp_path_factory.mktemp("consortium")
    with Consortium(
        root, {name: with_markers(data, root / f"{MARKER}-{name}") for name, data in hospitals.items()}, ["edge-1"]
    ) as ours:
        ours.start_all()
        yield ours


@pytest.fixture
def consortium(running):
    for name in running.datasets:
        running.write_site_file(name)
    return running


def site_results(consortium, name, job):
    run_id = json.loads((job / "app" / "config" / "fedscan.json").read_text())["run"]
    return consortium.kits / name / "fedscan" / "results" / f"tiny-{run_id}"


def problem_of(consortium, job):
    job_id = consortium.submit(job)
    assert consortium.wait(job_id) == "FINISHED:EXECUTION_EXCEPTION"
    return results_of(consortium.download(job_id) / "workspace")["problem"]


def test_a_hospital_can_check_itself(consortium):
    output = run("fedscan", "check-site", consortium.kits / "a")
    assert "72 usable cases, 1 left out" in output and "accept each other's certificates" in output


def test_a_study_runs_and_everyone_gets_their_part(consortium, tiny_study, plain_run):
    consortium.write_site_file("a", share_own_model=True)
    consortium.write_site_file("c", min_cases=20)
    job = consortium.export(tiny_study, "whole", "baselines=true")
    job_id = consortium.submit(job)
    assert consortium.wait(job_id) == "FINISHED:COMPLETED"

    download = consortium.download(job_id)
    run("fedscan", "report", download)
    results = results_of(download / "workspace")
    assert results["encrypted"] and not results["simulated"] and results["test"]["dice"] > 0.4
    assert results["sites"]["c"]["test"] == {} and results["rounds"][0]["validation"]["c"] == {}
    assert set(results["sites"]["b"]["models"]) == {"own", "alone:a", "alone:b"}
    assert "image/png" not in (download / "workspace" / "report.html").read_text()
    assert not list(download.rglob("model.safetensors"))
    own = site_results(consortium, "a", job)
    assert MARKER in (own / "report.html").read_text()
    assert (own / "model" / "model.safetensors").exists()
    # Training is the simulation's, but for each site's secret in its seed.
    deployed, simulated = (each["rounds"][0]["loss"] for each in (results, results_of(plain_run)))
    assert deployed == pytest.approx(simulated, rel=0.2) and deployed != simulated
    assert (consortium.kits / "a" / "fedscan" / "sent.log").read_text().count("encrypted weights for 'train") == 6


def test_volumes_are_planned_and_trained_under_the_default_policy(consortium, tmp_path, monkeypatch):
    for number, name in enumerate(consortium.datasets):
        folder = write_organs(tmp_path / f"{MARKER}-{name}", range(10 * number, 10 * number + 8))
        monkeypatch.setitem(consortium.datasets, name, folder)
        consortium.write_site_file(name)
    study = write(tmp_path / "tiny.yaml", "dataset: phantoms\nrounds: 2\nepochs: 1\nstrategy: fedbn\nmodel: {width: 2}")
    job = consortium.export(study, "volumes")
    job_id = consortium.submit(job)
    assert consortium.wait(job_id) == "FINISHED:COMPLETED"
    plan = results_of(consortium.download(job_id) / "workspace")["plan"]
    assert plan["target"]["classes"] == ["ball", "box"] and plan["preprocessing"]["spacing_mm"] == [1.5, 1.5, 2]
    scored = api.evaluate(site_results(consortium, "c", job), folder)
    assert (scored.cases, scored.seen_left_out) == (1, 7)


def test_sites_refuse_what_their_policy_forbids_and_keep_their_errors(consortium, tiny_study):
    assert "requires encryption" in problem_of(consortium, consortium.export(tiny_study, "clear", "encryption=false"))
    assert "wants 3 sites" in problem_of(consortium, consortium.export(tiny_study, "few", "quorum=2"))

    job = consortium.export(tiny_study, "edited")
    config = job / "app" / "config" / "config_fed_client.json"
    original = config.read_text()
    config.write_text(json.dumps(json.loads(original) | {"task_result_filters": []}))
    assert "would have sent its update unencrypted" in problem_of(consortium, job)

    config.write_text(original)
    (consortium.kits / "b" / "local" / "fedscan.yaml").write_text(f"datasets: {{phantoms: /nowhere/{MARKER}}}")
    assert "Site b: it has a problem with its data" in problem_of(consortium, job)
    assert MARKER in (consortium.kits / "b" / "fedscan" / "problems.log").read_text()


def test_jobs_with_code_or_paths_are_refused(consortium, tiny_study, hospitals):
    job = consortium.root / "paths"
    run("fedscan", "export", tiny_study, "--out", job, *site_options(hospitals))
    assert consortium.wait(consortium.submit(job)) == "FINISHED:FAILED_TO_RUN"
    assert "BYOC not permitted" in (consortium.root / f"{SERVER}.out").read_text()
    shutil.rmtree(job / "app" / "custom")
    assert consortium.wait(consortium.submit(job)) == "FINISHED:EXECUTION_EXCEPTION"
    assert "The server refuses: the job names paths" in (consortium.root / f"{SERVER}.out").read_text()
    with pytest.raises(RunError, match="names paths"):  # A site would not take the server's word for it.
        SiteContext("a", is_simulated=False, kit=consortium.kits / "a", app=job / "app", job_id="1").dataset("a")


def test_the_console_reads_nothing_from_a_site(consortium):
    commands = [f"{command} fedscan/problems.log" for command in ("cat b", "head b", "grep b where")]
    output = consortium.console(*commands, "ls b", "pwd b", "sys_info client b", "report_env b")
    assert MARKER not in output and "startup" not in output and str(consortium.kits / "b") not in output
    assert "This site refuses" in output or "not authorized" in output.lower()


def test_another_projects_site_cannot_join(consortium):
    stranger = provision(consortium.root / "other", ["d"], consortium.port) / "d"
    assert "certificates do not match" in run("fedscan", "check-site", stranger, succeeds=False)
    shutil.copy(
        consortium.kits / "a" / "startup" / "rootCA.pem", stranger / "startup"
    )  # Now only the server can object.
    (stranger / "startup" / "signature.json").unlink()
    assert "certificates do not match" in run("fedscan", "check-site", stranger, succeeds=False)
    consortium.start("d", stranger)
    wait_for(lambda: "registered aux handler" in (consortium.root / "d.out").read_text())
    time.sleep(5)  # It keeps trying, and says nothing.
    assert "Registered clients: 3" in consortium.console("check_status server")
    consortium.kill("d")


def test_sites_die_and_rejoin_and_the_job_can_be_aborted(consortium, tiny_study):
    def wait_until(sites):
        seen = len(results_of(folder)["rounds"])
        return wait_for(lambda: [e for e in results_of(folder)["rounds"][seen:] if e["sites"] == list(sites)])[0]

    for name in "abc":
        consortium.write_site_file(name, min_sites=2)
    job_id = consortium.submit(consortium.export(tiny_study, "long", "rounds=5000", "quorum=2", "deadline_seconds=15"))
    wait_for_round(folder := consortium.folder_of(job_id), 1)
    wait_until("abc")

    consortium.kill("b")
    assert "b" in wait_until("ac")["absent"]
    consortium.start("b")
    wait_until("abc")

    rounds = len(results_of(folder)["rounds"])
    child_with(consortium.processes["c"], "worker_process").kill()
    wait_for_round(folder, rounds + 2)
    wait_until("abc")

    consortium.console(f"abort_job {job_id}", "y")
    assert consortium.wait(job_id) == "FINISHED:ABORTED"
    wait_for(lambda: not any(child_with(consortium.processes[name], "worker_process") for name in "abc"), 60)


def test_after_everything_is_killed_submitting_again_ends_with_the_unbroken_model(consortium, tiny_study):
    for name in "abc":
        consortium.write_site_file(name, release_model=True)
    settings = ("rounds=12", "strategy=fedbn", "release_model=true")
    unbroken, broken = (consortium.export(tiny_study, name, *settings) for name in ("unbroken", "broken"))
    assert consortium.wait(consortium.submit(unbroken)) == "FINISHED:COMPLETED"
    for name in "abc":  # Each run has secrets of its own, so only with the same ones can two runs agree.
        first, second = (
            consortium.kits / name / "fedscan/state" / Job.of_app(job / "app").run for job in (unbroken, broken)
        )
        second.mkdir(mode=0o700)
        shutil.copy(first / "secret", second)

    lost = consortium.submit(broken)
    wait_for_round(consortium.folder_of(lost), 3)
    for name in (SERVER, "a", "b"):
        consortium.kill(name)
    consortium.start_server()
    for name in "ab":
        consortium.start(name)
    consortium.wait_for_sites()
    assert consortium.wait(lost) == "FINISHED:ABANDONED"
    job_id = consortium.submit(broken)
    assert consortium.wait(job_id) == "FINISHED:COMPLETED"

    assert_same_model(*(site_results(consortium, "a", job) / "model" for job in (broken, unbroken)))
    released = consortium.download(job_id) / "workspace" / "model"
    assert_same_model(released, site_results(consortium, "b", unbroken) / "global-model")
    log = (consortium.kits / "a" / "fedscan" / "sent.log").read_text()
    assert log.count(f"job {job_id} train:") <= 9


def test_a_private_classifier_trains_through_an_edge_and_then_answers_an_encrypted_request(
    consortium, tiny_study, hospitals
):
    consortium.start("edge-1")
    consortium.wait_for_sites(edges=1)
    for name in "abc":
        consortium.write_site_file(name, max_epsilon=8)
    settings = [*FROZEN, "rounds=2", "epochs=1", "topology=edges", "edges=1", "edge_rounds=2", "privacy.epsilon=8"]
    job = consortium.export(tiny_study, "private", *settings)
    assert consortium.wait(consortium.submit(job)) == "FINISHED:COMPLETED"
    results = results_of(own := site_results(consortium, "a", job))
    assert results["rounds"][1]["added_by"] == ["edge-1"] and 7.9 < results["sites"]["a"]["privacy"]["epsilon"] <= 8
    assert "auc" in results["test"] and not list((consortium.kits / "edge-1").rglob("run.key"))
    assert len((consortium.kits / "a" / "fedscan" / "privacy.jsonl").read_text().splitlines()) == 4

    consortium.write_site_file("a", models={"lesions": str(own)})
    image, root = hospitals["b"] / "images" / "phantom-000.png", consortium.root
    api.request(own / "model" / "model.json", [image], root / "asked")
    job_id = consortium.submit(api.export_request(root / "asked", root / "errand", site="a", model="lesions"))
    assert consortium.wait(job_id) == "FINISHED:COMPLETED"
    (private,) = rows_of(api.read_answer(root / "asked", consortium.download(job_id), root / "opened"))
    assert float(private["p_benign"]) == pytest.approx(
        api.predict(own, [image], root / "clear-scores").images[0].probabilities[0][1], abs=1e-3
    )
    assert "scores under the requester's key" in (consortium.kits / "a" / "fedscan" / "sent.log").read_text()


def test_the_sites_train_a_generator_among_themselves(consortium, tiny_study):
    for name in "abc":
        consortium.write_site_file(name, share_own_model=True)
    settings = [*TINY["generation"], "sites=[a, b, c]", "topology=serverless", "rounds=2", "generation.trial_rounds=1"]
    job = consortium.export(tiny_study, "generator", *settings)
    assert consortium.wait(consortium.submit(job)) == "FINISHED:COMPLETED"
    results = results_of(own := site_results(consortium, "c", job))
    assert [entry["added_by"] for entry in results["rounds"]] == [["a"], ["b"]] and "auc" in results["test"]
    assert api.generate(own, consortium.root / "samples", site="a", count=1)[0].exists()


def test_no_marker_reached_the_server_or_the_coordinator(consortium):
    files = [
        p for kit in (SERVER, "coordinator@example.org") for p in (consortium.kits / kit).rglob("*") if p.is_file()
    ]
    contents = [path.read_bytes() for path in (*files, consortium.root / f"{SERVER}.out")]
    for archive in map(zipfile.ZipFile, filter(zipfile.is_zipfile, files)):
        contents += map(archive.read, archive.namelist())
    assert any(b"problem with its data" in content for content in contents)
    assert not any(MARKER.encode() in content for content in contents)
