"""Writes a study as an NVFlare job folder."""

import json
import secrets
import shutil
from pathlib import Path

from fedscan import registry
from fedscan.artifacts.requests import Request
from fedscan.config.bundled import PACKAGE, bundled
from fedscan.config.document import validated
from fedscan.config.study import Study
from fedscan.errors import StudyError
from fedscan.federation.job import (
    APP,
    ERRAND_FILE,
    JOB_FILE,
    Errand,
    Job,
    Simulation,
    refuse_clear_serverless,
    start_file,
)
from fedscan.files import write_atomically
from fedscan.tasks import task_kind


def plan_job(
    study: Study, simulation: Simulation | None, *, resuming: Path | None = None, preflight: bool = False
) -> Job:
    """Makes every check that needs neither the network nor the images."""
    registry.model_module(study.task, study.model.name)
    if simulation and task_kind(study.task).has_part_for_each_site:
        named = validated(Study, study.as_written() | {"sites": sorted(simulation.sites)}, "--site")
        study = named.model_copy(update={"model": study.model, "generation": study.generation})
    job = Job(run=secrets.token_hex(6), study=study, simulation=simulation, preflight=preflight and not resuming)
    if job.sites and study.quorum and study.quorum > len(job.sites):
        raise StudyError(f"The quorum is {study.quorum}, but there are only {len(job.sites)} sites. Lower it.")
    refuse_clear_serverless(study, is_simulated=simulation is not None, error=StudyError)
    if resuming is None:
        return job
    earlier = Job.read(resuming / APP / JOB_FILE)
    if job.sites != earlier.sites:
        raise StudyError(
            f"The run began with the sites [{', '.join(earlier.sites)}] and now has [{', '.join(job.sites)}]. "
            "Name the same ones."
        )
    study.refuse_changes_from(earlier.study.record())
    if earlier.began_in_format_1:
        job = job.model_copy(update={"study": earlier.study.continued_as(study), "began_in_format_1": True})
    if simulation and earlier.simulation:  # Its cases stay where that comparison put them.
        job.simulation = simulation.model_copy(update={"shared": earlier.simulation.shared})
    return job.model_copy(update={"run": earlier.run})


def write_job(job: Job, folder: Path) -> None:
    """All but the starting weights."""
    from fedscan.federation.app_config import configured  # It loads NVFlare, which most commands do without.

    study, app = job.study, folder / APP
    for template in (bundled("app") / "config").glob("*.json"):
        config = configured(json.loads(template.read_bytes()), study)
        write_atomically(app / "config" / template.name, json.dumps(config, indent=2) + "\n")
    targets = ["server", *job.participants] if job.sites else ["@ALL"]
    _write_meta(folder, study.name, targets, study.quorum_of(len(job.sites)) or 1)
    if job.simulation:  # With code in it, a job needs no allow-list, which an empty simulator workspace lacks.
        litter = shutil.ignore_patterns("__pycache__", "bundled")
        shutil.copytree(PACKAGE, app / "custom" / PACKAGE.name, ignore=litter, dirs_exist_ok=True)
    job.write(app / JOB_FILE)


def write_starting_weights(job: Job, folder: Path) -> None:
    """Every site starts from this one file, so that none needs the internet."""
    from fedscan.training import starting  # PyTorch takes seconds, and a mistyped study should not wait for it.

    if job.preflight:
        return
    for stage in job.stages.values():
        if not (path := folder / APP / start_file(stage)).exists():
            starting.write_starting_weights(stage.study, path)


def write_request_job(request: Request, folder: Path, *, site: str, model: str) -> None:
    shutil.copytree(bundled("app") / "request", folder / APP)
    request.write(folder / APP / "config" / Request.FILE)
    Errand(site=site, model=model).write(folder / APP / ERRAND_FILE)
    _write_meta(folder, f"request-{request.id}", ["server", site], 1)


def _write_meta(folder: Path, name: str, targets: list[str], min_clients: int) -> None:
    meta = {"name": name, "deploy_map": {APP: targets}, "min_clients": min_clients, "resource_spec": {}}
    write_atomically(folder / "meta.json", json.dumps(meta, indent=2) + "\n")
