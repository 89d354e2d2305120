"""Exporting, simulating and reporting a study."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from fedscan.api.sites import dealt_sites, named_sites, with_shared_images, write_deal
from fedscan.artifacts.results import RESULTS_FILE, Results
from fedscan.config.bundled import bundled
from fedscan.config.study import load_study
from fedscan.data.case import SYNTHETIC_NOTICE
from fedscan.errors import FedscanError, RunError, StudyError
from fedscan.federation.export import plan_job, write_job, write_starting_weights
from fedscan.federation.job import APP, JOB_FILE, Job, Simulation
from fedscan.federation.simulation.launch import JOB_FOLDER, run_simulator
from fedscan.files import private_folder, refuse_occupied, write_atomically

_DEMO_DATA = "data"
Location = str | Path
Progress = Callable[[Results], None]


def export(
    study: Location,
    out: Location,
    *,
    sites: Mapping[str, Location] | None = None,
    settings: Sequence[str] = (),
    resume: bool = False,
    preflight: bool = False,
) -> Job:
    """Writes an NVFlare job. With `resume` it updates one, which then continues its run."""
    loaded, folder = load_study(study, settings, resuming=resume), Path(out)
    job = plan_job(
        loaded,
        Simulation(sites=named_sites(sites, loaded)) if sites else None,
        resuming=folder if resume else None,
        preflight=preflight,
    )
    if not resume:
        refuse_occupied(folder)
    job = with_shared_images(job) if job.simulation and not resume else job
    write_starting_weights(job, folder)
    write_job(job, folder)
    return job


def simulate(
    study: Location,
    out: Location,
    *,
    sites: Mapping[str, Location] | int,
    data: Location | None = None,
    skew: float = 0,
    settings: Sequence[str] = (),
    resume: bool = False,
    preflight: bool = False,
    on_progress: Progress = lambda results: None,
) -> Results:
    """Runs a study in NVFlare's simulator. `sites` maps names to data, or says how many to deal `data` out to."""
    loaded, run = load_study(study, settings, resuming=resume), Path(out).expanduser().resolve()
    if isinstance(sites, int) != (data is not None) or (skew and data is None):
        raise StudyError("Give either --site NAME=DATA for each site, or --data DATA with --sites N and any --skew.")
    datasets = dealt_sites(sites, run / "dealt") if isinstance(sites, int) else named_sites(sites, loaded)
    is_synthetic = all((dataset.path / SYNTHETIC_NOTICE).exists() for dataset in datasets.values())
    simulation = Simulation(sites=datasets, output=run, synthetic=is_synthetic, shared=None if data is None else {})
    job = plan_job(loaded, simulation, resuming=run / JOB_FOLDER if resume else None, preflight=preflight)
    if not resume:
        _make_room(run)
    private_folder(run)
    if data is None:
        job = job if resume else with_shared_images(job)
    elif not (resume and all(dataset.path.exists() for dataset in datasets.values())):
        write_deal(Path(data), datasets, loaded, skew)
    with _locked(run), _undone_if_refused(run, resume):
        write_job(job, run / JOB_FOLDER)
        results = run_simulator(job, run, on_progress)
        if not preflight:
            _gather_global_model(run, results)
        report(run)
    return results


def demo(out: Location, *, on_progress: Progress = lambda results: None) -> Results:
    """Draws three synthetic hospitals in `out/data`, and runs the demo study on them."""
    from fedscan.data.phantoms import SCANNERS, write_phantoms

    refuse_occupied(Path(out))
    private_folder(Path(out))
    sites = {name: Path(out, _DEMO_DATA, name) for name in SCANNERS}
    for seed, (name, scanner) in enumerate(SCANNERS.items()):
        write_phantoms(sites[name], scanner, seed)
        (sites[name] / SYNTHETIC_NOTICE).write_text("These images were drawn by 'fedscan demo'. None shows a person.\n")
    return simulate(bundled("jobs") / "demo.yaml", out, sites=sites, on_progress=on_progress)


def report(run: Location) -> Path:
    """Writes `report.html` for a run, a job downloaded from the admin console, or a site's results."""
    from fedscan.report.page import write_report

    return write_report(Path(run))


def _make_room(run: Path) -> None:
    """A run that failed before its first round holds nothing to lose, so its folder can be used again."""
    if (run / RESULTS_FILE).exists():
        earlier = Results.read(run / RESULTS_FILE)
        if earlier.status == "failed" and not earlier.rounds and not any(run.glob("state/server/round-*")):
            for folder in (JOB_FOLDER, "state", "sites"):
                shutil.rmtree(run / folder, ignore_errors=True)
            return
        raise FedscanError(
            f"{run}: already holds a run, and nothing is overwritten. Name a new folder, or add --resume."
        )
    refuse_occupied(run, besides=[_DEMO_DATA])


@contextmanager
def _locked(run: Path) -> Iterator[None]:
    try:
        with filelock.FileLock(run / ".lock", timeout=0):
            yield
    except filelock.Timeout:
        raise RunError(f"{run}: is being run by another process. Wait for it, or stop it.") from None


@contextmanager
def _undone_if_refused(run: Path, resume: bool) -> Iterator[None]:
    """Sites that refuse to resume must not cost a run the results that it has."""
    files = [file for file in (run / RESULTS_FILE, run / JOB_FOLDER / APP / JOB_FILE) if resume and file.exists()]
    before = {file: file.read_bytes() for file in files}
    try:
        yield
    except RunError:
        if run / RESULTS_FILE in before:
            earlier, now = Results.model_validate_json(before[run / RESULTS_FILE]), Results.read(run / RESULTS_FILE)
            if len(now.rounds) <= len(earlier.rounds):
                for file, content in before.items():
                    write_atomically(file, content)
        raise


def _gather_global_model(run: Path, results: Results) -> None:
    """The server never sees the model. In a simulation, one person holds every site's folder."""
    from fedscan.artifacts.model import OWN_MODEL, global_model_in

    site = next(name for name, site in results.sites.items() if site.models)
    shutil.copytree(global_model_in(run / "sites" / site), run / OWN_MODEL, dirs_exist_ok=True)
