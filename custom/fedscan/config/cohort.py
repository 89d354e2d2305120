"""Which cases of a dataset a study sees, under which labels, and how they are split."""

from pydantic import BaseModel, ConfigDict

from fedscan.config.sections import SplitShares


class Cohort(BaseModel):
    """The part of a study that indexing a dataset depends on. A model keeps it, so that `evaluate` sees the same."""

    model_config = ConfigDict(frozen=True)

    dataset: str = "any"
    labels: tuple[str, ...] = ()
    label_map: dict[str, str] = {}
    background: str | None = None  # A label that needs no place among `labels`.
    labels_may_name_structures: bool = False
    window: tuple[float, float] | None = None
    slices: bool = False  # Each slice of a volume is a case.
    split: SplitShares = SplitShares()
