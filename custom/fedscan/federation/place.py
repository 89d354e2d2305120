"""Where a participant stands: simulated or provisioned, under which rules, and where it keeps things."""

import secrets
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from nvflare.apis.fl_context import FLContext

from fedscan.config.document import is_edge
from fedscan.config.site import SITE_FILE, Dataset, Policy, SiteFile, load_site_file, share_of_cores
from fedscan.config.stages import MAIN, Stage, stages_of
from fedscan.errors import DataError, FedscanError, RunError
from fedscan.federation.job import JOB_FILE, Job
from fedscan.federation.nvflare_internals import is_simulated
from fedscan.files import private_folder, write_atomically

STORE = "fedscan"  # In a kit, beside the job folders that NVFlare makes and deletes.
RESTARTS = 3  # How often a killed job process is started again.


@dataclass(frozen=True)
class Place:
    name: str
    is_simulated: bool
    kit: Path
    app: Path
    job_id: str
    stage_name: str = MAIN

    @classmethod
    def of(cls, fl_ctx: FLContext) -> Self:
        workspace, job_id = fl_ctx.get_engine().get_workspace(), fl_ctx.get_job_id()
        kit, app = Path(workspace.get_root_dir()).absolute(), Path(workspace.get_app_dir(job_id)).absolute()
        return cls(workspace.site_name, is_simulated(fl_ctx), kit, app, job_id)

    def at(self, stage: str) -> Self:
        return self if stage == self.stage_name else replace(self, stage_name=stage)

    @cached_property
    def stage(self) -> Stage:
        if (stage := stages_of(self.job.study).get(self.stage_name)) is None:
            raise RunError("it was asked for a stage that is not part of this study.")
        return stage

    def admit_study(self) -> None:
        study = self.job.study
        self.policy.admit(study)
        if study.topology == "serverless" and not (study.encryption or self.is_simulated):
            raise RunError("a serverless study is always encrypted outside a simulation. Set 'encryption: true'.")

    @cached_property
    def job(self) -> Job:
        job = Job.of_app(self.app)
        if job.simulation and not self.is_simulated:
            raise RunError("the job names paths, which only a simulation may. Export it without --site.")
        return job

    @property
    def has_study(self) -> bool:
        """False in someone's own job that borrows our encryption."""
        return (self.app / JOB_FILE).exists()

    @property
    def run(self) -> str:
        return self.job.run if self.has_study else self.job_id

    @cached_property
    def site_file(self) -> SiteFile:
        try:
            return load_site_file(self.kit / "local" / SITE_FILE)
        except FedscanError as error:
            raise DataError(str(error)) from None  # It may quote paths or patient ids.

    @property
    def policy(self) -> Policy:
        return Policy.allowing_everything() if self.is_simulated else self.site_file.policy

    @property
    def threads(self) -> int:
        return (
            share_of_cores(len(self.job.simulation.sites))
            if self.job.simulation
            else self.site_file.threads or share_of_cores(1)
        )

    def dataset(self, site: str) -> Dataset:
        if not self.job.simulation:
            return self.site_file.offer(self.job.study.dataset)
        if site not in self.job.simulation.sites:
            raise RunError(f"the job has data only for {', '.join(self.job.simulation.sites)}. Simulate those sites.")
        return self.job.simulation.sites[site]

    @cached_property
    def run_state(self) -> Path:
        """Checkpoints and the run's key, for the owner's eyes only."""
        return private_folder(self._output / "state" / self.name if self._output else self._store / "state" / self.run)

    @cached_property
    def state(self) -> Path:
        """The stage's part of it."""
        return private_folder(self.run_state / "stages" / self.stage.name) if self.stage_name else self.run_state

    @property
    def secret(self) -> bytes:
        """Random bytes that a deployed site keeps for the run. A simulation has none, so that it repeats."""
        if self.is_simulated:
            return b""
        if not (path := self.run_state / "secret").exists():
            write_atomically(path, secrets.token_bytes(32), private=True)
        return path.read_bytes()

    @property
    def privacy_account(self) -> Path:
        """A simulated site lives for one run. A real one keeps one account for all its jobs."""
        return (self.run_state if self._output else self._store) / "privacy.jsonl"

    def forget_other_folds(self) -> None:
        """Once a fold is scored, nothing needs its models."""
        for stage in stages_of(self.job.study).values() if self.stage.fold else ():
            if stage.fold == self.stage.fold:
                return
            if stage.fold:
                shutil.rmtree(self.run_state / "stages" / stage.name, ignore_errors=True)

    @cached_property
    def results(self) -> Path:
        if self.stage_name:
            return self.state if self.stage.fold else private_folder(self.at(MAIN).results / self.stage.name)
        if self.name == "server":
            return self._output or self.app.parent  # The job's folder is what the admin console downloads.
        title = f"{self.job.study.name}-{self.run}" if self.has_study else self.run
        kind = "edges" if is_edge(self.name) else "sites"
        return private_folder(self._output / kind / self.name if self._output else self._store / "results" / title)

    @property
    def log_folder(self) -> Path:
        """Known even when the job cannot be read."""
        try:
            return self.results if self._output else self._store
        except (FedscanError, ValueError):
            return self._store

    @property
    def _store(self) -> Path:
        return private_folder(self.kit / STORE)

    @property
    def _output(self) -> Path | None:
        return self.job.simulation.output if self.has_study and self.job.simulation else None
