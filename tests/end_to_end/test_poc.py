import json
import subprocess

from tests.end_to_end.consortium import free_port
from tests.end_to_end.tools import BIN, environment, results_of, run, site_options


def test_poc_mode(tiny_study, hospitals, tmp_path):
    env = {"HOME": str(tmp_path), "NVFLARE_POC_WORKSPACE": str(tmp_path / "poc")}
    sites = site_options({name: hospitals[name] for name in "ab"})
    run("fedscan", "poc", tiny_study, *sites, "--out", tmp_path / "poc", "--port", free_port(), env=env)
    run("fedscan", "export", tiny_study, "--out", tmp_path / "job", "--set", "rounds=2", "--set", "model.width=16")
    assert (tmp_path / "job/app/config/start.safetensors").stat().st_size > 8e6  # NVFlare alone deploys only 4 MB.
    try:
        with (tmp_path / "start.log").open("w") as log:  # The services would hold a pipe open.
            subprocess.run(
                [BIN / "nvflare", "poc", "start"],
                env=environment(env),
                stdout=log,
                stderr=log,
                check=True,
                timeout=200,
            )
        submitted = run("nvflare", "--format", "json", "job", "submit", "-j", tmp_path / "job", env=env)
        job_id = json.loads(submitted.splitlines()[0])["data"]["job_id"]
        run("nvflare", "job", "wait", job_id, "--timeout", 300, env=env)
        run("nvflare", "job", "download", job_id, "-o", tmp_path / "download", "--force", env=env)
    finally:
        run("nvflare", "poc", "stop", env=env)
    run("fedscan", "report", tmp_path / "download")
    (report,) = tmp_path.glob("download/**/report.html")
    assert results_of(report.parent)["status"] == "finished" and results_of(report.parent)["encrypted"]
    assert len(list(tmp_path.glob("poc/*/prod_00/*/fedscan/results/*/model/model.json"))) == 2
