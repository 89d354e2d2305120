"""Writes a study as an NVFlare job folder."""

import json
import secrets
import shutil
from pathlib import Path
from typing import Any

from fedscan import registry
from fedscan.artifacts.requests import Request
from fedscan.config.bundled import PACKAGE, bundled
from fedscan.config.document import validated
from fedscan.config.stages import stages_of
from fedscan.config.study import Study
from fedscan.errors import StudyError
from fedscan.federation.job import APP, ERRAND_FILE, JOB_FILE, Errand, Job, Simulation, start_file
from fedscan.files import write_atomically


def plan_job(
    study: Study, simulation: Simulation | None, *, resuming: Path | None = None, preflight: bool = False
) -> Job:
    """Makes every check that needs neither the network nor the images."""
    registry.model_module(study.task, study.model.name)
    if simulation and study.task == "generation":  # Its network has a part for each site.
        named = validated(Study, study.model_dump() | {"sites": sorted(simulation.sites)}, "--site")
        study = named.model_copy(update={"model": study.model, "generation": study.generation})
    job = Job(run=secrets.token_hex(6), study=study, simulation=simulation, preflight=preflight and not resuming)
    if job.sites and study.quorum and study.quorum > len(job.sites):
        raise StudyError(f"The quorum is {study.quorum}, but there are only {len(job.sites)} sites. Lower it.")
    if study.topology == "serverless" and not (study.encryption or simulation):
        raise StudyError("A serverless study is always encrypted outside a simulation. Set 'encryption: true'.")
    if resuming is None:
        return job
    earlier = Job.read(resuming / APP / JOB_FILE)
    if job.sites != earlier.sites:
        raise StudyError(
            f"The run began with the sites [{', '.join(earlier.sites)}] and now has [{', '.join(job.sites)}]. "
            "Name the same ones."
        )
    study.refuse_changes_from(earlier.study)
    return job.model_copy(update={"run": earlier.run})


def write_job(job: Job, folder: Path) -> None:
    """All but the starting weights."""
    study, app = job.study, folder / APP
    unused = {"Encrypt", "Decrypt", "KeyKeeper"} if not study.encryption else set()
    unused |= {"FedBN"} if study.strategy != "fedbn" else set()
    unused |= {"Adder"} if study.topology == "star" else set()
    for template in (bundled("app") / "config").glob("*.json"):
        config = _without(json.loads(template.read_bytes()), unused)
        for component in config["components"]:
            if "encrypted" in component["args"]:
                component["args"]["encrypted"] = study.encryption
        write_atomically(app / "config" / template.name, json.dumps(config, indent=2) + "\n")
    targets = ["server", *job.participants] if job.sites else ["@ALL"]
    _write_meta(folder, study.name, targets, study.quorum_of(len(job.sites)) or 1)
    if job.simulation:  # With code in it, a job needs no allow-list, which an empty simulator workspace lacks.
        litter = shutil.ignore_patterns("__pycache__", "bundled")
        shutil.copytree(PACKAGE, app / "custom" / PACKAGE.name, ignore=litter, dirs_exist_ok=True)
    job.write(app / JOB_FILE)


def write_starting_weights(job: Job, folder: Path) -> None:
    """Every site starts from this one file, so that none needs the internet or the same random generator."""
    # Imported here, since PyTorch takes seconds and a mistyped study should not wait for it.
    from fedscan.artifacts.weights import save_weights
    from fedscan.training.starting import starting_weights

    for stage in () if job.preflight else stages_of(job.study).values():
        if not (path := folder / APP / start_file(stage)).exists():
            save_weights(path, starting_weights(stage.study))


def write_request_job(request: Request, folder: Path, *, site: str, model: str) -> None:
    shutil.copytree(bundled("app") / "request", folder / APP)
    request.write(folder / APP / "config" / Request.FILE)
    Errand(site=site, model=model).write(folder / APP / ERRAND_FILE)
    _write_meta(folder, f"request-{request.id}", ["server", site], 1)


def _write_meta(folder: Path, name: str, targets: list[str], min_clients: int) -> None:
    meta = {"name": name, "deploy_map": {APP: targets}, "min_clients": min_clients, "resource_spec": {}}
    write_atomically(folder / "meta.json", json.dumps(meta, indent=2) + "\n")


def _without(config: Any, classes: set[str]) -> Any:
    def is_unused(item: Any) -> bool:
        return isinstance(item, dict) and item.get("executor", item).get("path", "").rpartition(".")[2] in classes

    if isinstance(config, list):
        return [_without(item, classes) for item in config if not is_unused(item)]
    return {key: _without(value, classes) for key, value in config.items()} if isinstance(config, dict) else config
