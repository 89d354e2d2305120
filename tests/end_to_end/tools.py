"""Runs fedscan and NVFlare as users do, and watches their processes."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import load_file

BIN = Path(sys.executable).parent


def environment(extra=None):
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (extra or {})


def run(program, *arguments, succeeds=True, env=None, **options):
    command = [BIN / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(env), timeout=400, **options)
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, output
    assert program != "fedscan" or "Traceback" not in output, output
    return output


def site_options(sites):
    return [f"--site={name}={folder}" for name, folder in sites.items()]


def simulation(study, sites, out, *settings):
    return ["simulate", study, *site_options(sites), "--out", out, *(f"--set={setting}" for setting in settings)]


@contextmanager
def started(program, *arguments, output=subprocess.PIPE, **options):
    command = [BIN / program, *map(str, arguments)]
    with psutil.Popen(
        command, stdout=output, stderr=subprocess.STDOUT, text=True, env=environment(), **options
    ) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def child_with(process, text):
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if text in " ".join(child.cmdline()):
                return child
    return None


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def results_of(folder):
    with suppress(FileNotFoundError):
        return json.loads((folder / "results.json").read_text())
    return {"rounds": [], "status": "not begun"}


def rows_of(table):
    return list(csv.DictReader(table.read_text().splitlines()))


def wait_for_round(folder, number):
    wait_for(lambda: len((results := results_of(folder))["rounds"]) >= number or results["status"] == "failed")
    assert results_of(folder)["status"] != "failed", results_of(folder)["problem"]


def weights_of(model):
    return load_file(model / "model.safetensors")


def assert_same_model(first, second):
    ours, theirs = weights_of(first), weights_of(second)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not np.array_equal(ours[name], theirs[name])] == []
