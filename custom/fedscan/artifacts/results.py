"""`results.json`: everything that a run measured. It holds nothing about any one case."""

from typing import Literal

from pydantic import BaseModel, Field, computed_field

from fedscan import __version__
from fedscan.artifacts import format1
from fedscan.artifacts.plan import Plan
from fedscan.artifacts.record import Record
from fedscan.artifacts.settings import RunSettings
from fedscan.artifacts.summary import DatasetSummary
from fedscan.config.document import Name
from fedscan.config.target import Target
from fedscan.metrics.catalogue import Catalogue, catalogue_of
from fedscan.metrics.estimates import Scores
from fedscan.metrics.summable import Summary

RESULTS_FILE = "results.json"

# Keys of `SiteResults.models`. A model that one site trained by itself is `alone:SITE`.
OWN, GLOBAL, POOLED, UNPRUNED, ENSEMBLE = "own", "global", "pooled", "unpruned", "ensemble"
ALONE, GENERATED = "alone", "generated"  # At each site, the model that it trained alone, and so with generated images.


def alone(site: str) -> str:
    return f"{ALONE}:{site}"


class Round(BaseModel):
    round: int
    sites: list[Name]
    absent: dict[Name, str] = {}  # With the reason.
    seconds: float
    bytes_up: int
    bytes_down: int
    added_by: list[Name] = []  # The edges, or the site whose turn it was. Empty where the server adds.
    bytes_relayed: int = 0  # To and from those.
    loss: dict[Name, float] = {}
    validation: dict[Name, Scores] = {}  # Of this round's average, so it arrives during the next.


class Spending(BaseModel):
    """A site's privacy account for the study's dataset, at the study's delta."""

    epsilon: float
    before_this_run: float
    noise_multiplier: float
    is_exhausted: bool  # Another round would pass the budget.


class SiteResults(BaseModel):
    data: DatasetSummary
    models: dict[str, Scores] = {}  # On this site's test cases.
    gain: Scores = {}  # Its own federated model, less the one that it trained alone.
    gain_by_generating: dict[str, Scores] = {}  # Its model with generated images, less each of the others.
    privacy: Spending | None = None
    test_looks: int = 0  # The runs and resumed runs that have scored these test cases. 0 if it is not known.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def held_out(self) -> bool:
        """False at a site with one patient, whose generator is measured against its training images."""
        return self.data.cases.get("test", 0) > 0

    def scores_of(self, model: str, own_name: str) -> Scores:
        return self.models.get(alone(own_name) if model == ALONE else model, {})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def test(self) -> dict[str, float]:
        return _values(self.models.get(OWN, {}))


class Results(Record):
    fedscan: str = __version__
    run: Name
    study: RunSettings
    plan: Plan | None = None
    simulated: bool = False
    synthetic: bool = False
    preflight: bool = False  # The sites only described their data.
    copies_across_sites: int | None = None  # Images that another site has too. None if the sites were not compared.
    status: Literal["running", "finished", "failed"] = "running"
    problem: str = ""
    rounds: list[Round] = Field(default_factory=list)
    best_round: int = 0
    sites: dict[Name, SiteResults] = Field(default_factory=dict)
    absent: dict[Name, str] = Field(default_factory=dict)  # From joining or from testing, with the reason.
    warm_up: list[Name] = Field(default_factory=list)  # The sites that the model passed through, in order.
    ensemble: list[Name] = Field(default_factory=list)
    together: dict[str, Summary] = Field(default_factory=dict)  # By model, from the sum of the sites' tallies.
    stages: dict[str, Results] = Field(default_factory=dict)  # Folds, and a generator's trials.

    @property
    def target(self) -> Target:
        return self.plan.target if self.plan else format1.target_of(self.study.model_dump())

    @property
    def has_volumes(self) -> bool:
        return bool(self.plan and self.plan.preprocessing.takes_volumes)

    @property
    def catalogue(self) -> Catalogue:
        study = self.study
        return catalogue_of(study.task, self.target, study.strata, volumes=self.has_volumes)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def encrypted(self) -> bool:
        return self.study.encryption

    @computed_field  # type: ignore[prop-decorator]
    @property
    def test(self) -> dict[str, float]:
        return _values(self.overall(OWN))

    def is_scored_everywhere(self, model: str) -> bool:
        return all(site.scores_of(model, name) for name, site in self.sites.items() if site.models.get(OWN))

    def overall(self, model: str) -> Scores:
        """AUC and AP over all the sites are never a mean of the sites' own."""
        if self.catalogue.is_summed:
            return self.together[model].scores if model in self.together else {}
        return self.catalogue.across_sites(site.scores_of(model, name) for name, site in self.sites.items())


def _values(scores: Scores) -> dict[str, float]:
    return {name: estimate.value for name, estimate in scores.items()}
