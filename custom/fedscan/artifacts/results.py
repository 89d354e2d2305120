"""`results.json`: everything that a run measured. It holds nothing about any one case."""

from typing import Literal

from pydantic import BaseModel, Field, computed_field

from fedscan import __version__
from fedscan.artifacts.record import Record
from fedscan.config.document import Name
from fedscan.config.study import Study
from fedscan.metrics.catalogue import across_sites
from fedscan.metrics.estimates import Scores

RESULTS_FILE = "results.json"

# Keys of `SiteResults.models`. A model that one site trained by itself is `alone:SITE`.
OWN, GLOBAL, POOLED = "own", "global", "pooled"


def alone(site: str) -> str:
    return f"alone:{site}"


class Round(BaseModel):
    round: int
    sites: list[Name]
    absent: dict[Name, str] = {}  # With the reason.
    seconds: float
    bytes_up: int
    bytes_down: int
    loss: dict[Name, float] = {}
    validation: dict[Name, Scores] = {}  # Of this round's average, so it arrives during the next.


class Census(BaseModel):
    """What a site says about its data."""

    cases: dict[str, int]  # By split.
    left_out: dict[str, int] = {}  # By cause.
    labels: dict[str, int] = {}
    widths: list[int] = []  # The 10th, 50th and 90th percentiles.
    heights: list[int] = []
    intensities: list[float] = []  # Shares of the pixels, from black to white.


class SiteResults(BaseModel):
    data: Census
    models: dict[str, Scores] = {}  # On this site's test cases.
    gain: Scores = {}  # Its own federated model, less the one that it trained alone.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def test(self) -> dict[str, float]:
        return _values(self.models.get(OWN, {}))


class Results(Record):
    fedscan: str = __version__
    run: Name
    study: Study
    simulated: bool = False
    synthetic: bool = False
    preflight: bool = False  # The sites only described their data.
    status: Literal["running", "finished", "failed"] = "running"
    problem: str = ""
    rounds: list[Round] = Field(default_factory=list)
    best_round: int = 0
    sites: dict[Name, SiteResults] = Field(default_factory=dict)
    absent: dict[Name, str] = Field(default_factory=dict)  # From joining or from testing, with the reason.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def encrypted(self) -> bool:
        return self.study.encryption

    @computed_field  # type: ignore[prop-decorator]
    @property
    def test(self) -> dict[str, float]:
        return _values(self.overall(OWN))

    def is_scored_everywhere(self, model: str) -> bool:
        return all(model in site.models for site in self.sites.values() if site.models)

    def overall(self, model: str) -> Scores:
        return across_sites(site.models.get(model, {}) for site in self.sites.values())


def _values(scores: Scores) -> dict[str, float]:
    return {name: estimate.value for name, estimate in scores.items()}
