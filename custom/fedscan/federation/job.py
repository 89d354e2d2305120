"""`config/fedscan.json`: the part of a job that says which study it runs."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fedscan import __version__
from fedscan.artifacts.record import Record
from fedscan.config.document import Name
from fedscan.config.site import Dataset
from fedscan.config.stages import Stage
from fedscan.config.study import Study
from fedscan.errors import RunError

APP = "app"
JOB_FILE, ERRAND_FILE = Path("config", "fedscan.json"), Path("config", "errand.json")


def start_file(stage: Stage) -> Path:
    """A fold starts from the same weights as the whole study."""
    return Path("config", f"start{'-' * bool(stage.trial)}{stage.trial}.safetensors")


class Simulation(BaseModel):
    """Paths. Only a participant that NVFlare says is simulated will follow them."""

    sites: dict[Name, Dataset]
    output: Path | None = None
    synthetic: bool = False


class Errand(Record):
    """In a job that carries a request: whom it is for."""

    site: Name
    model: str


class Job(Record):
    fedscan: str = __version__
    run: Name  # Outlives NVFlare's job id, so that submitting a job again resumes it.
    study: Study
    simulation: Simulation | None = None
    preflight: bool = False  # Ask each site about its data, and train nothing.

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
