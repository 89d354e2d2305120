"""What a participant knows of itself in a job."""

import secrets
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from nvflare.apis.fl_context import FLContext

from fedscan.config.site import SITE_FILE, Dataset, Policy, SiteFile, load_site_file, share_of_cores
from fedscan.config.stages import MAIN, Stage
from fedscan.errors import DataError, FedscanError, RunError
from fedscan.federation.compat.mode import is_simulated
from fedscan.federation.job import JOB_FILE, Job, refuse_clear_serverless
from fedscan.federation.paths import RunPaths, store_in
from fedscan.files import write_atomically

RESTARTS = 3  # How often a killed job process is started again.


@dataclass(frozen=True)
class SiteContext:
    """A participant's view of a job at one stage: its name, its policy, its data and whether it is simulated.

    The server and the edges have one too.
    """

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
        if (stage := self.job.stages.get(self.stage_name)) is None:
            raise RunError("it was asked for a stage that is not part of this study.")
        return stage

    def admit_study(self) -> None:
        self.policy.admit(self.job.study)
        refuse_clear_serverless(self.job.study, is_simulated=self.is_simulated, error=RunError)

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

    @property
    def model_run(self) -> str:
        """The run, as its models name it. Each fold's saw other cases."""
        return "-".join(filter(None, (self.job.run, self.stage.fold)))

    def dataset(self, site: str) -> Dataset:
        if not self.job.simulation:
            return self.site_file.offer(self.job.study.dataset)
        if site not in self.job.simulation.sites:
            raise RunError(f"the job has data only for {', '.join(self.job.simulation.sites)}. Simulate those sites.")
        return self.job.simulation.sites[site]

    @cached_property
    def paths(self) -> RunPaths:
        simulation = self.job.simulation if self.has_study else None
        return RunPaths(
            participant=self.name,
            kit=self.kit,
            app=self.app,
            run=self.run,
            title=f"{self.job.study.name}-{self.run}" if self.has_study else self.run,
            output=simulation.output if simulation else None,
            stage=self.stage if self.stage_name else None,
        )

    @property
    def log_folder(self) -> Path:
        """Known even when the job cannot be read."""
        try:
            return self.paths.results if self.paths.output else store_in(self.kit)
        except FedscanError, ValueError:
            return store_in(self.kit)

    @property
    def secret(self) -> bytes:
        """Random bytes that a deployed site keeps for the run. A simulation has none, so that it repeats."""
        if self.is_simulated:
            return b""
        if not (path := self.paths.run_state / "secret").exists():
            write_atomically(path, secrets.token_bytes(32), private=True)
        return path.read_bytes()
