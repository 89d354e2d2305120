"""Writes a study as an NVFlare job folder."""

import json
import secrets
import shutil
from pathlib import Path
from typing import Any

from fedscan import registry
from fedscan.config.bundled import PACKAGE, bundled
from fedscan.config.study import Study
from fedscan.errors import StudyError
from fedscan.federation.job import APP, JOB_FILE, START_FILE, Job, Simulation
from fedscan.files import write_atomically


def plan_job(
    study: Study, simulation: Simulation | None, *, resuming: Path | None = None, preflight: bool = False
) -> Job:
    """Makes every check that needs neither the network nor the images."""
    registry.module_name("fedscan.models", study.model.name)
    sites = sorted(simulation.sites) if simulation else study.sites
    if sites and study.quorum and study.quorum > len(sites):
        raise StudyError(f"The quorum is {study.quorum}, but there are only {len(sites)} sites. Lower it.")
    if resuming is None:
        return Job(run=secrets.token_hex(6), study=study, simulation=simulation, preflight=preflight)
    earlier = Job.read(resuming / APP / JOB_FILE)
    study.refuse_changes_from(earlier.study)
    before = sorted(earlier.simulation.sites) if earlier.simulation else earlier.study.sites
    if sites != before:
        raise StudyError(
            f"The run began with the sites [{', '.join(before)}] and now has [{', '.join(sites)}]. Name the same ones."
        )
    return Job(run=earlier.run, study=study, simulation=simulation)


def write_job(job: Job, folder: Path) -> None:
    """All but the starting weights."""
    study, app = job.study, folder / APP
    unused = {"Encrypt", "Decrypt", "KeyKeeper"} if not study.encryption else set()
    unused |= {"FedBN"} if study.strategy != "fedbn" else set()
    for template in (bundled("app") / "config").glob("*.json"):
        config = _without(json.loads(template.read_bytes()), unused)
        for component in config["components"]:
            component["args"]["encrypted"] = study.encryption
        write_atomically(app / "config" / template.name, json.dumps(config, indent=2) + "\n")
    sites = sorted(job.simulation.sites if job.simulation else study.sites)
    meta = {
        "name": study.name,
        "deploy_map": {APP: ["server", *sites] if sites else ["@ALL"]},
        "min_clients": study.quorum or len(sites) or 1,
        "resource_spec": {},
    }
    write_atomically(folder / "meta.json", json.dumps(meta, indent=2) + "\n")
    if job.simulation:  # With code in it, a job needs no allow-list, which an empty simulator workspace lacks.
        litter = shutil.ignore_patterns("__pycache__", "bundled")
        shutil.copytree(PACKAGE, app / "custom" / PACKAGE.name, ignore=litter, dirs_exist_ok=True)
    job.write(app / JOB_FILE)


def write_starting_weights(job: Job, folder: Path) -> None:
    """Every site starts from this one file, so that none needs the internet or the same random generator."""
    # Imported here, since PyTorch takes seconds and a mistyped study should not wait for it.
    from fedscan.artifacts.model import save_weights
    from fedscan.tasks import build_task

    study = job.study
    if not job.preflight and not (path := folder / APP / START_FILE).exists():
        task = build_task(study, start=True)
        if study.strategy == "fedbn" and not task.batch_norm_names():
            raise StudyError(f"{study.model.name} has no BatchNorm layer for fedbn to keep local. Use fedavg.")
        save_weights(path, task.weights())


def _without(config: Any, classes: set[str]) -> Any:
    def is_unused(item: Any) -> bool:
        return isinstance(item, dict) and item.get("executor", item).get("path", "").rpartition(".")[2] in classes

    if isinstance(config, list):
        return [_without(item, classes) for item in config if not is_unused(item)]
    return {key: _without(value, classes) for key, value in config.items()} if isinstance(config, dict) else config
