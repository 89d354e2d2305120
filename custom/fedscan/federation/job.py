"""`config/fedscan.json`: the part of a job that says which study it runs."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, field_serializer, model_validator

from fedscan import __version__
from fedscan.artifacts.record import Record
from fedscan.artifacts.shared_images import SharedImages
from fedscan.config.document import Name
from fedscan.config.site import Dataset
from fedscan.config.stages import Stage, stages_of
from fedscan.config.study import Study
from fedscan.errors import FedscanError, RunError

APP = "app"
JOB_FILE, ERRAND_FILE = Path("config", "fedscan.json"), Path("config", "errand.json")


def start_file(stage: Stage) -> Path:
    """A fold starts from the same weights as the whole study."""
    return Path("config", f"start-{stage.trial}.safetensors" if stage.trial else "start.safetensors")


def refuse_clear_serverless(study: Study, *, is_simulated: bool, error: type[FedscanError]) -> None:
    """Checked on export, and again by each site, which does not take the job's word for it."""
    if study.topology == "serverless" and not (study.encryption or is_simulated):
        raise error("A serverless study is always encrypted outside a simulation. Set 'encryption: true'.")


class Simulation(BaseModel):
    """A simulation's paths. Only a participant that NVFlare says is simulated will follow them."""

    sites: dict[Name, Dataset]
    output: Path | None = None
    synthetic: bool = False
    # By fold, with '' for the whole study, and then by site. None if the sites' images were not compared.
    shared: dict[str, dict[Name, SharedImages]] | None = None

    def shared_at(self, fold: str, site: str) -> SharedImages:
        return (self.shared or {}).get(fold, {}).get(site, SharedImages())

    def copies(self) -> int | None:
        return None if self.shared is None else sum(len(site.copies) for site in self.shared.get("", {}).values())


class Errand(Record):
    """The address of a prediction request: the site, and the model that it offers."""

    site: Name
    model: str


class Job(Record):
    """A job's study, and the run that it belongs to."""

    format: Literal[2] = 2  # type: ignore[assignment]
    fedscan: str = __version__
    run: Name  # Outlives NVFlare's job id, so that submitting a job again resumes it.
    study: Study
    simulation: Simulation | None = None
    preflight: bool = False  # Ask each site about its data, and train nothing.
    began_in_format_1: bool = False  # Such a run is never planned, and takes volumes slice by slice.

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, job: Any) -> Any:
        is_old = isinstance(job, dict) and job.get("format") == 1
        return job | {"format": 2, "began_in_format_1": True} if is_old else job

    @field_serializer("study")
    def _as_written(self, study: Study) -> dict[str, Any]:
        """The keys that it leaves out are the plan's to fill."""
        return study.as_written()

    @property
    def stages(self) -> dict[str, Stage]:
        as_then = {"slices": True, "normalisation": "zscore", "mirror": True} if self.began_in_format_1 else {}
        return stages_of(self.study.model_copy(update=as_then))

    @property
    def is_synthetic(self) -> bool:
        return bool(self.simulation and self.simulation.synthetic)

    @property
    def sites(self) -> list[str]:
        """Empty if the study takes whoever is connected."""
        return sorted(self.simulation.sites if self.simulation else self.study.sites)

    @property
    def participants(self) -> list[str]:
        return [*self.sites, *self.study.edges_of(self.sites)]

    @classmethod
    def of_app(cls, app: Path) -> Self:
        if not (app / JOB_FILE).is_file():
            raise RunError(f"the job has no {JOB_FILE}. Make it with 'fedscan export'.")
        if (version := json.loads((app / JOB_FILE).read_bytes()).get("fedscan")) != __version__:
            raise RunError(
                f"it has fedscan {__version__}, and the job was made with {version}. Install one version everywhere."
            )
        return cls.read(app / JOB_FILE)
