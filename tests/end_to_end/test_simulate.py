import csv
import json
import re

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedscan import api
from fedscan.config.site import share_of_cores
from fedscan.config.study import load_study
from fedscan.tasks.hardware import use_threads
from fedscan.training.callbacks import ProximalTerm
from tests.end_to_end.tools import assert_same_model, results_of, run, simulation, site_options, weights_of
from tests.in_process import Federation, local_trainer


def test_the_demo_learns_and_says_that_it_is_synthetic(tmp_path):
    run("fedscan", "demo", cwd=tmp_path)
    results = results_of(tmp_path / "runs" / "demo")
    assert results["encrypted"] and results["test"]["dice"] > 0.8
    assert "Synthetic data" in (tmp_path / "runs" / "demo" / "report.html").read_text()


def test_results_keep_the_contract(plain_run):
    results = results_of(plain_run)
    assert (results["format"], results["encrypted"], results["status"]) == (1, True, "finished")
    assert [(entry["round"], entry["sites"]) for entry in results["rounds"]] == [
        (n, ["a", "b", "c"]) for n in range(1, 7)
    ]
    assert all(sorted(entry["validation"]) == ["a", "b", "c"] for entry in results["rounds"])
    assert results["test"]["dice"] == pytest.approx(
        np.mean([site["test"]["dice"] for site in results["sites"].values()])
    )
    assert results["test"]["dice"] > 0.4
    values = 3 * sum(tensor.size for tensor in weights_of(plain_run / "model").values())
    # A round in which some weight outgrows its scale costs more.
    up, down = (np.median([entry[key] for entry in results["rounds"]]) / values for key in ("bytes_up", "bytes_down"))
    assert 4 < up < 4.5 and 8 < down < 9


def test_the_report_compares_every_model_at_every_site_and_works_offline(plain_run):
    expected = {"own", "pooled", "alone:a", "alone:b", "alone:c"}
    assert all(set(site["models"]) == expected for site in results_of(plain_run)["sites"].values())
    page = (plain_run / "report.html").read_text()
    assert all(text in page for text in ("Joining is", "All data pooled", "Best: Dice", "Worst: Dice"))
    assert not re.findall(r'(?:src|href)="(?!data:)', page)
    assert len(EventAccumulator(str(plain_run / "tensorboard")).Reload().Scalars("validation_dice/a")) == 6


def test_the_server_never_holds_the_key_or_a_file_name(plain_run):
    secret = json.loads((plain_run / "state" / "a" / "run.key").read_text())["secret"][200:240].encode()
    held = [
        p for folder in ("workspace/server", "state/server") for p in (plain_run / folder).rglob("*") if p.is_file()
    ]
    held = [path.read_bytes() for path in (*held, plain_run / "results.json") if "custom" not in path.parts]
    assert len(held) > 5 and not any(secret in content or b"phantom-0" in content for content in held)
    assert (plain_run / "state" / "a" / "run.key").stat().st_mode & 0o077 == 0


def test_without_encryption_the_model_is_the_same(plain_run, tiny_study, hospitals, tmp_path):
    run("fedscan", *simulation(tiny_study, hospitals, tmp_path, "encryption=false"))
    assert not results_of(tmp_path)["encrypted"]
    assert_same_model(tmp_path / "model", plain_run / "model")


def test_a_round_is_the_case_weighted_mean_of_local_training(tiny_study, hospitals, tmp_path):
    settings = ["rounds=1", "strategy=fedprox", "proximal_mu=1"]
    api.simulate(tiny_study, tmp_path, sites=hospitals, settings=settings)
    study, local, cases, threads = load_study(tiny_study, settings), [], [], torch.get_num_threads()
    use_threads(share_of_cores(len(hospitals)))
    for name, folder in hospitals.items():
        trainer = local_trainer(study, folder, name)
        trainer.train_round(1, [ProximalTerm(1)])
        local.append(trainer.task.weights())
        cases.append(len(trainer.data.train_set))
    torch.set_num_threads(threads)
    for name, tensor in weights_of(tmp_path / "model").items():
        expected = np.average([weights[name] for weights in local], axis=0, weights=cases)
        assert (tensor.dtype, tensor.shape) == (local[0][name].dtype, local[0][name].shape)
        assert np.abs(tensor - expected).max() <= (0.5 if "num_batches" in name else 1e-4 * np.abs(expected).max())


def test_fedbn_gives_each_site_its_own_norms_and_newcomers_their_average(fedbn_run, plain_run):
    results = results_of(fedbn_run)
    own = [weights_of(fedbn_run / "sites" / name / "model") for name in "abc"]
    cases = [results["sites"][name]["data"]["cases"]["train"] for name in "abc"]
    common, variance = weights_of(fedbn_run / "model"), "down.levels.0.0.1.running_var"
    assert all(np.array_equal(weights["head.weight"], common["head.weight"]) for weights in own)
    assert not np.allclose(own[0][variance], own[1][variance])
    assert common[variance] == pytest.approx(np.average([w[variance] for w in own], axis=0, weights=cases), rel=1e-5)
    checkpoint = (fedbn_run / "state" / "server" / "round-6.safetensors").read_bytes()
    assert b"head.weight" in checkpoint and b"running_var" not in checkpoint


def test_the_stock_simulator_gives_the_same_model(two_round_run, tmp_path):
    study, sites, settings, expected = two_round_run
    run("fedscan", "export", study, "--out", tmp_path / "job", *site_options(sites), *(f"--set={s}" for s in settings))
    run(
        "nvflare",
        "simulator",
        tmp_path / "job",
        "-w",
        tmp_path / "workspace",
        "-t",
        len(sites),
        env={"HOME": str(tmp_path)},
    )
    for name in sites:
        (model,) = (tmp_path / "workspace" / name).glob("fedscan/results/*/model")
        assert_same_model(model, expected / "sites" / name / "model")
    assert "report.html" in run("fedscan", "report", tmp_path / "workspace")


def test_any_step_can_be_the_first_of_a_new_process(two_round_run, tmp_path):
    """As it is where the simulator has fewer threads than sites."""

    class Restarting(Federation):
        def _deliver(self, step, message, site):
            self.executors.pop(site, None)
            return super()._deliver(step, message, site)

    study, sites, settings, expected = two_round_run
    Restarting(study, sites, tmp_path, *settings).run()
    for name in sites:
        assert_same_model(tmp_path / "sites" / name / "model", expected / "sites" / name / "model")


@pytest.fixture(scope="module")
def two_round_run(tmp_path_factory, tiny_study, hospitals):
    out, sites = tmp_path_factory.mktemp("two"), {name: hospitals[name] for name in "ab"}
    settings = ["rounds=2", "strategy=fedbn"]
    run("fedscan", *simulation(tiny_study, sites, out, *settings))
    return tiny_study, sites, settings, out


def test_one_dataset_is_dealt_by_patient_and_paper_1s_options_run(hospitals, tmp_path):
    settings = ["rounds=2", "image_size=32", "model.width=4", "fine_tune_epochs=1"]
    arguments = ["--data", hospitals["a"], "--sites", 2, "--skew", 0.3, "--out", tmp_path / "run"]
    output = run("fedscan", "simulate", "breast-roi-unet3plus", *arguments, *(f"--set={s}" for s in settings))
    dealt = [list(csv.DictReader(path.read_text().splitlines())) for path in tmp_path.glob("run/dealt/site-*.csv")]
    assert sum(map(len, dealt)) == 72 and not {row["patient"] for row in dealt[0]} & {
        row["patient"] for row in dealt[1]
    }
    site = results_of(tmp_path / "run")["sites"]["site-1"]
    assert {"dice", "dice_gmm", "auc", "accuracy", "sensitivity", "precision"} <= set(site["test"])
    assert set(site["models"]) == {"own", "global"} and site["data"]["left_out"]
    assert "true mask" in output and "in true-mask ROIs" in (tmp_path / "run" / "report.html").read_text()


def test_three_real_hospitals(real_data, tmp_path):
    sites = {"busi": real_data / "BUSI", "breast": real_data / "BrEaST", "uclm": real_data / "BUS-UCLM"}
    output = run("fedscan", *simulation("breast-ultrasound-segmentation", sites, tmp_path, "rounds=1", "image_size=64"))
    assert "13 left out (mask is not the size of its image)" in output
    assert (tmp_path / "sites" / "uclm" / "findings.csv").read_text().count("HESN") == 13
    assert results_of(tmp_path)["test"]["dice"] > 0.35


def test_a_preflight_describes_the_sites_and_names_one_that_is_not_ready(tiny_study, hospitals, tmp_path):
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "cut.png").write_text("cut")
    run("fedscan", *simulation(tiny_study, hospitals | {"c": tmp_path / "c"}, tmp_path / "run"), "--preflight")
    results, page = results_of(tmp_path / "run"), (tmp_path / "run" / "report.html").read_text()
    assert [site["data"]["widths"][1] for site in results["sites"].values()] == [144, 128] and not results["rounds"]
    assert "How the sites differ" in page and "<b>c</b> is not ready" in page
