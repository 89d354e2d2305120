"""A hospital's own file, `local/fedscan.yaml`: the data that it offers, and the rules that no job can override."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fedscan.config.document import NAME_PATTERN, Name, Section, read_document, validated
from fedscan.config.study import MAX_SITES, Label, Study
from fedscan.errors import RunError, StudyError

SITE_FILE = "fedscan.yaml"


class Dataset(Section):
    path: Path
    label_map: dict[Label, Label] = Field(default_factory=dict)
    exclude_patients: tuple[Annotated[str, Field(min_length=1)], ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_path_alone(cls, values: Any) -> Any:
        return {"path": values} if isinstance(values, str | Path) else values


class Policy(Section):
    require_encryption: bool = True
    min_sites: int = Field(3, ge=1)
    min_cases: int = Field(5, ge=1)
    share_own_model: bool = False
    release_model: bool = False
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

    def admit_sums_of(self, sites: int) -> None:
        if sites < self.min_sites:
            raise RunError(
                f"its policy wants {self.min_sites} sites in every sum (min_sites), and this run allows {sites}. "
                "Add sites, or raise the study's quorum."
            )


class SiteFile(Section):
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    policy: Policy = Policy()
    threads: int | None = Field(None, ge=1, le=1024)  # By default, one for each core.

    def offer(self, name: str) -> Dataset:
        for offered, dataset in self.datasets.items():
            if offered.lower() == name.lower():
                return dataset
        raise RunError(f"it offers no dataset named '{name}'. Ask the site to add it to local/{SITE_FILE}.")


def load_site_file(path: Path) -> SiteFile:
    """Dataset paths in the result are absolute. In the file they may be relative to it."""
    site = validated(SiteFile, read_document(path), path)
    datasets = {
        name: dataset.model_copy(
            update={"path": path.absolute().parent / Path(str(dataset.path).replace("\\", "/")).expanduser()}
        )
        for name, dataset in site.datasets.items()
    }
    return site.model_copy(update={"datasets": datasets})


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
