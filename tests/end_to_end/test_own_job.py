import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.end_to_end.tools import run


def part(path, **args):
    return {"path": path, "args": args}


def test_the_encryption_works_under_nvflares_stock_controller(tmp_path):
    ours, stock = "fedscan.federation", "nvflare.app_common"
    server = {
        "server": {"task_request_interval": 0.1},
        "components": [
            {"id": "aggregator", **part(f"{ours}.aggregator.SumAggregator")},
            {"id": "persistor", **part("own_job.Ones")},
            {"id": "shareable_generator", **part(f"{stock}.shareablegenerators.FullModelShareableGenerator")},
        ],
        "workflows": [
            {"id": "keys", **part(f"{ours}.keys.KeyAgreement")},
            {
                "id": "train",
                **part(
                    f"{stock}.workflows.scatter_and_gather.ScatterAndGather",
                    min_clients=2,
                    num_rounds=3,
                    persistor_id="persistor",
                    allow_empty_global_weights=True,
                ),
            },
        ],
    }
    inward = [part(f"{ours}.filters.Decrypt", clear_first_round=True), part(f"{ours}.filters.Unpack")]
    client = {
        "executors": [
            {"tasks": ["train"], "executor": part("own_job.Adder")},
            {"tasks": ["show_certificate", "seal_key", "take_key"], "executor": part(f"{ours}.keys.KeyKeeper")},
        ],
        "task_data_filters": [{"tasks": ["train"], "filters": inward}],
        "task_result_filters": [
            {"tasks": ["train"], "filters": [part(f"{ours}.filters.{n}") for n in ("Pack", "Encrypt")]}
        ],
    }
    app = tmp_path / "job" / "app"
    for folder in ("config", "custom"):
        (app / folder).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("own_job.py"), app / "custom")
    for role, config in (("server", server), ("client", client)):
        (app / "config" / f"config_fed_{role}.json").write_text(json.dumps({"format_version": 2, **config}))
    (tmp_path / "job" / "meta.json").write_text(json.dumps({"name": "own", "deploy_map": {"app": ["@ALL"]}}))

    run(
        "nvflare",
        "simulator",
        tmp_path / "job",
        "-w",
        tmp_path / "w",
        "-c",
        "a,b",
        "-t",
        2,
        env={"HOME": str(tmp_path)},
    )

    assert np.load(tmp_path / "w" / "a" / "received.npy") == pytest.approx(1 + 2 * (10 + 3e6) / 4, rel=1e-5)
