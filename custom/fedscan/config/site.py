"""A hospital's own file, `local/fedscan.yaml`: the data that it offers, and the rules that no job can override."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fedscan.config.answers import Answers, answers_beside
from fedscan.config.document import NAME_PATTERN, Name, Section, read_document, validated
from fedscan.config.sections import Label
from fedscan.config.study import MAX_SITES, Study
from fedscan.errors import RunError, StudyError

SITE_FILE = "fedscan.yaml"


class Dataset(Answers):
    """A folder or a manifest that a site offers, and how the site reads it."""

    path: Path
    label_map: dict[Label, Label] = Field(default_factory=dict)
    exclude_patients: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    unannotated: tuple[Label, ...] = ()  # Structures that nobody outlined here, which are then not background.

    @model_validator(mode="before")
    @classmethod
    def _from_path_alone(cls, values: Any) -> Any:
        return {"path": values} if isinstance(values, str | Path) else values

    def answers(self) -> Answers:
        """Its own, over those that lie with the data."""
        own = {key: value for key, value in self if key in Answers.model_fields and value != getattr(Answers(), key)}
        return answers_beside(self.path).model_copy(update=own)


class Policy(Section):
    require_encryption: bool = True
    min_sites: int = Field(3, ge=1)
    min_cases: int = Field(5, ge=1)
    share_own_model: bool = False
    release_model: bool = False
    max_epsilon: float | None = Field(None, gt=0)
    max_delta: float = Field(1e-5, gt=0)
    approved_studies: tuple[str, ...] | None = None
    removed_sites: tuple[Name, ...] = ()

    @field_validator("approved_studies", mode="before")
    @classmethod
    def _empty_approves_none(cls, listed: Any) -> Any:
        """Deleting the last entry must not open the site to every study."""
        return listed or ()

    @classmethod
    def allowing_everything(cls) -> Self:
        return cls(require_encryption=False, min_sites=1, min_cases=1, share_own_model=True, release_model=True)

    def admit(self, study: Study) -> None:
        if self.approved_studies is not None and study.fingerprint not in self.approved_studies:
            raise RunError(
                f"its policy does not list {study.fingerprint} under approved_studies. Ask the site to add it."
            )
        if self.require_encryption and not study.encryption:
            raise RunError("its policy requires encryption. Set 'encryption: true' in the study.")
        if study.release_model and not self.release_model:
            raise RunError("its policy does not release the model. Set 'release_model: false' in the study.")
        privacy = study.privacy
        if self.max_epsilon and not (
            privacy and privacy.epsilon <= self.max_epsilon and privacy.delta <= self.max_delta
        ):
            raise RunError(
                "its policy requires differential privacy. "
                f"Set 'privacy: {{epsilon: {self.max_epsilon:g}, delta: {self.max_delta:g}}}' in the study, or less."
            )

    def admit_showing_own_model(self) -> None:
        if not self.share_own_model:
            raise RunError("this study shows its own model to other sites, and its policy does not (share_own_model).")

    def admit_sums_of(self, sites: int) -> None:
        if sites < self.min_sites:
            raise RunError(
                f"its policy wants {self.min_sites} sites in every sum (min_sites), and this run allows {sites}. "
                "Add sites, raise the study's quorum, or use fewer edges."
            )


class SiteFile(Section):
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    models: dict[Name, Path] = Field(default_factory=dict)  # Those that answer encrypted requests.
    policy: Policy = Policy()
    gpus: tuple[Annotated[int, Field(ge=0)], ...] | None = None  # By default the first, if there is one.
    threads: int | None = Field(None, ge=1, le=1024)  # By default, one for each core.
    workers: int | None = Field(None, ge=0, le=64)  # Processes that draw patches. By default, as many as can help.

    def offer(self, name: str) -> Dataset:
        for offered, dataset in self.datasets.items():
            if offered.lower() == name.lower():
                return dataset
        raise RunError(f"it offers no dataset named '{name}'. Ask the site to add it to local/{SITE_FILE}.")


def load_site_file(path: Path) -> SiteFile:
    """Paths in the result are absolute. In the file they may be relative to it."""

    def located(typed: Path) -> Path:
        return path.absolute().parent / Path(str(typed).replace("\\", "/")).expanduser()

    site = validated(SiteFile, read_document(path), path)
    datasets = {name: item.model_copy(update={"path": located(item.path)}) for name, item in site.datasets.items()}
    models = {name: located(folder) for name, folder in site.models.items()}
    return site.model_copy(update={"datasets": datasets, "models": models})


def refuse_bad_site_names(names: Sequence[str]) -> None:
    refuse_site_count(len(names))
    for name in names:
        if not re.fullmatch(NAME_PATTERN, name) or name.lower() == "server":
            raise StudyError(f"A site cannot be named '{name}'. Use letters, digits, '-' and '_', and not 'server'.")
        if sum(other.lower() == name.lower() for other in names) > 1:
            raise StudyError(f"Two sites are named '{name}'. Rename one.")


def refuse_site_count(count: int) -> None:
    if not 1 <= count <= MAX_SITES:
        raise StudyError(f"There cannot be {count} sites. Use 1 to {MAX_SITES}.")


def share_of_cores(sites: int) -> int:
    """Each site's threads, when that many share this machine."""
    import joblib  # It knows containers' limits, and is slow to import.

    return max(1, int(joblib.cpu_count(only_physical_cores=True)) // sites)
