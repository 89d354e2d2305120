import shutil
import signal

import pytest

from tests.end_to_end.tools import (
    assert_same_model,
    child_with,
    is_alive,
    kill_tree,
    results_of,
    run,
    simulation,
    started,
    wait_for,
    wait_for_round,
)


def test_mistakes_are_refused_before_anything_is_written(tiny_study, hospitals, tmp_path):
    (tmp_path / "empty").mkdir()
    for sites, settings, message in (
        (hospitals | {"b": tmp_path / "absent"}, [], "Site b: "),
        (hospitals | {"c": tmp_path / "empty"}, [], "Site c: "),
        (hospitals | {"server": hospitals["a"]}, [], "cannot be named 'server'"),
        (hospitals, ["epoch=2"], "Did you mean 'epochs'"),
        (hospitals, ["model.name=unet3+"], "Did you mean 'unet"),
        (hospitals, ["quorum=4"], "only 3 sites"),
    ):
        assert message in run("fedscan", *simulation(tiny_study, sites, tmp_path / "run", *settings), succeeds=False)
        assert not (tmp_path / "run").exists()


def test_a_run_is_never_overwritten(plain_run, tiny_study, hospitals):
    before = results_of(plain_run)
    assert "nothing is overwritten" in run("fedscan", *simulation(tiny_study, hospitals, plain_run), succeeds=False)
    assert "seed was 0 and is now 1" in run(
        "fedscan", *simulation(tiny_study, hospitals, plain_run, "seed=1"), "--resume", succeeds=False
    )
    assert results_of(plain_run) == before


def test_non_finite_values_end_the_run(tiny_study, hospitals, tmp_path):
    output = run(
        "fedscan", *simulation(tiny_study, hospitals, tmp_path, "optimizer.learning_rate=1e30"), succeeds=False
    )
    assert "Site " in output and "non-finite" in output and not (tmp_path / "model").exists()


def test_a_site_that_crashes_ends_the_run_with_its_name(tiny_study, hospitals, tmp_path):
    with started("fedscan", *simulation(tiny_study, hospitals, tmp_path, "rounds=500")) as command:
        wait_for_round(tmp_path, 1)
        processes = command.children(recursive=True)
        child_with(command, "--client b ").kill()
        assert "Site b: its process stopped" in command.communicate(timeout=30)[0] and command.returncode
        assert not any(map(is_alive, processes))


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_process(tiny_study, hospitals, tmp_path, interruption):
    with started("fedscan", *simulation(tiny_study, hospitals, tmp_path, "rounds=500")) as command:
        wait_for(lambda: child_with(command, "--client c "))
        processes = command.children(recursive=True)
        command.send_signal(interruption)
        assert "Traceback" not in command.communicate(timeout=30)[0] and command.returncode
        wait_for(lambda: not any(map(is_alive, processes)), seconds=5)


def test_a_quorum_goes_on_without_a_site_which_then_rejoins_and_fails_without_two(tiny_study, hospitals, tmp_path):
    def wait_until(sites):
        seen = len(results_of(tmp_path)["rounds"])
        return wait_for(lambda: [e for e in results_of(tmp_path)["rounds"][seen:] if e["sites"] == list(sites)])[0]

    settings = ("rounds=500", "quorum=2", "deadline_seconds=8")
    with started("fedscan", *simulation(tiny_study, hospitals, tmp_path, *settings)) as command:
        wait_for_round(tmp_path, 1)
        child_with(command, "--client b ").kill()
        assert wait_until("ac")["absent"] == {"b": "its process stopped."}
        wait_until("abc")

        (stalled := child_with(command, "--client c ")).suspend()
        assert "did not answer" in wait_until("ab")["absent"]["c"]
        stalled.resume()
        wait_until("abc")

        for name in "ac":
            child_with(command, f"--client {name} ").suspend()
        output = command.communicate(timeout=8 + 60)[0]
        assert command.returncode and "Site a: it did not answer" in output and "Site c: it did not answer" in output
    run("fedscan", "report", tmp_path)
    assert "<b>b</b> was absent from round" in (tmp_path / "report.html").read_text()


def test_killed_and_truncated_runs_resume_to_the_unbroken_model(fedbn_run, tiny_study, hospitals, tmp_path):
    sites = hospitals | {"c": shutil.copytree(hospitals["c"], tmp_path / "c")}
    out = tmp_path / "run"
    arguments = simulation(tiny_study, sites, out, "strategy=fedbn")
    for number, resume, cut in ((2, [], "server"), (4, ["--resume"], "b")):
        with started("fedscan", *arguments, *resume) as command:
            wait_for_round(out, number)
            kill_tree(command)
        last = len(results_of(out)["rounds"])
        checkpoint = out / "state" / cut / f"round-{last}.safetensors"
        checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    first_round = results_of(out)["rounds"][0]

    shutil.move(sites["c"] / "images" / "phantom-003.png", tmp_path)
    assert "Site c: its data has changed since the run began (removed or edited: 1)" in run(
        "fedscan", *arguments, "--resume", succeeds=False
    )
    assert results_of(out)["status"] == "running"
    shutil.move(tmp_path / "phantom-003.png", sites["c"] / "images")

    run("fedscan", *arguments, "--resume")
    assert results_of(out)["rounds"][0]["loss"] == first_round["loss"]
    assert results_of(out)["test"] == results_of(fedbn_run)["test"]
    for folder in ("model", "sites/b/model"):
        assert_same_model(out / folder, fedbn_run / folder)

    sent = (out / "sites" / "a" / "sent.log").read_text().count(" train:")
    run("fedscan", *arguments, "--set", "rounds=8", "--resume")
    assert len(results_of(out)["rounds"]) == 8
    assert (out / "sites" / "a" / "sent.log").read_text().count(" train:") == sent + 2


def test_memory_and_disk_stay_flat_over_30_rounds(tiny_study, hospitals, tmp_path):
    def usage(number):
        wait_for_round(tmp_path, number)
        checkpoints = len(list(tmp_path.glob("state/*/round-*")))
        return sum(child.memory_info().rss for child in command.children(recursive=True)), checkpoints

    with started(
        "fedscan", *simulation(tiny_study, hospitals, tmp_path, "rounds=99", "epochs=1", "model.width=12")
    ) as command:
        (early, _), (late, checkpoints) = usage(10), usage(40)
    leak_of_one_sum_a_round = 30 * results_of(tmp_path)["rounds"][0]["bytes_down"] / 3
    assert late - early < leak_of_one_sum_a_round / 2 and checkpoints <= 4 * 6
