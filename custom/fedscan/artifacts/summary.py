"""What a site says about its data. Every figure in it is a count, or a mean over enough cases."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class ChannelSummary(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    name: str = ""  # As the dataset declares it.
    is_ct: bool = False
    # Means of each case's 0.5th and 99.5th percentiles, inside its structures if it has any.
    usual_range: tuple[float, float] | None = None


class StructureSummary(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    number: int  # Its value in the masks.
    cases: int = 0  # 0 where they are too few to count.
    size: float | None = None  # The side of a cube of its mean volume in mm, or of a square in pixels.
    is_region: bool = False  # Its dataset declares it as several values, and gives it a place in the painting order.


class Fingerprint(BaseModel):
    """What a plan is made from, as in nnU-Net. It describes the training cases only."""

    model_config = ConfigDict(allow_inf_nan=False)

    is_volumes: bool = False
    is_colour: bool = False
    channels: list[ChannelSummary] = []
    extent: tuple[float, ...] | None = None  # In mm along R, A and S; or rows and columns.
    spacing_mm: tuple[float, ...] | None = None
    structures: dict[str, StructureSummary] = {}  # A value that has no name goes by its number or its colour.
    overlaps: bool = False  # Of structures in a mask, or of labels on a case.
    unannotated: list[str] = []
    has_gpu: bool = False
    has_bf16: bool = True
    network_dims: list[int] = [2]  # What the study's network can take, as it is installed there.


class DatasetSummary(BaseModel):
    """A site's counts for the report, and its fingerprint."""

    cases: dict[str, int]  # By split.
    left_out: dict[str, int] = {}  # By cause.
    patient_ids: Literal["all", "some", "none", ""] = ""  # Which cases have one. Empty if the site did not say.
    labels: dict[str, int] = {}
    widths: list[int] = []  # The 10th, 50th and 90th percentiles.
    heights: list[int] = []
    intensities: list[float] = []  # Shares of the pixels, from black to white.
    can_learn: list[str] = []  # The tasks that it has labels or masks for.
    fingerprint: Fingerprint = Fingerprint()
