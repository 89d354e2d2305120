"""How an image becomes a network's input. The transforms, their inverse and the cache key come from this alone."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Side = Annotated[int, Field(ge=1, le=2048)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Resize(_Frozen):
    """The whole image or volume is stretched to this shape."""

    kind: Literal["resize"] = "resize"
    shape: tuple[Side, ...]


class Patches(_Frozen):
    """A volume keeps its extent, and the network sees pieces of this shape: blocks in 3D, and slices in 2D."""

    kind: Literal["patches"] = "patches"
    shape: tuple[Side, ...]


class Window(_Frozen):
    """Calibrated values, such as HU, are clipped to this range and keep their meaning from case to case."""

    kind: Literal["window"] = "window"
    low: float
    high: float


class ZScore(_Frozen):
    """Zero mean and unit variance in each case."""

    kind: Literal["zscore"] = "zscore"


class Percentiles(_Frozen):
    """A window between these percentiles of each case's own values."""

    kind: Literal["percentiles"] = "percentiles"
    low: float = 0.5
    high: float = 99.5


Intensity = Annotated[Window | ZScore | Percentiles, Field(discriminator="kind")]


class Preprocessing(_Frozen):
    """The steps from a file to a network's input, in the order applied."""

    window: tuple[float, float] | None = None  # A 2D image is read through this, in place of its file's own.
    colour: bool = False  # One file's red, green and blue, which are scaled together.
    only_scan_area: bool = False  # An ultrasound is black outside the regions that its file declares.
    channel_names: tuple[str, ...] = ()  # Where the data declares them.
    spatial_dims: Literal[2, 3] = 2  # Of the network. In 2D, a volume is sliced across its last axis.
    orientation: str | None = None  # Axis codes, such as RAS. None for 2D images, which have no place in a patient.
    spacing_mm: tuple[Annotated[float, Field(gt=0)], ...] | None = None  # For each of the network's axes.
    size: Annotated[Resize | Patches, Field(discriminator="kind")]
    intensity: tuple[Intensity, ...] = (ZScore(),)  # One for each channel.

    @property
    def channels(self) -> int:
        return len(self.intensity)

    @property
    def takes_volumes(self) -> bool:
        return self.orientation is not None
