"""All that it takes to build a network."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue


class ModelSpec(BaseModel):
    """A network by name, with the shape of its input and output and the options of a study's `model` key."""

    model_config = ConfigDict(frozen=True)

    name: str
    task: str
    channels: int
    classes: tuple[str, ...]
    outputs: int  # Logits for each pixel or image. For a generator, the channels that it draws.
    size: tuple[int, ...]
    spacing_mm: tuple[float, ...] | None = None
    width: int | None = None  # Each network has a default.
    backbone: str | None = None
    stages: int | None = None
    head: str = "linear"
    drop_path: float = 0
    frozen: bool = False
    pretrained: bool = True
    args: dict[str, JsonValue] = {}  # For a MONAI network's constructor.
    sites: tuple[str, ...] = ()  # A shared generator has a part for each.
    seed: int = 0
    wants_batch_norm: bool = False  # Where a network has the choice, since the strategy keeps those layers local.
    is_private: bool = False  # It has no BatchNorm that learns.
    may_be_pruned: bool = False  # Its weights then bring their own shape.
    weights: Path | None = Field(None, exclude=True)  # A backbone's, on the machine that exports.

    @property
    def spatial_dims(self) -> Literal[2, 3]:
        return 3 if len(self.size) == 3 else 2

    @property
    def attends_to_masks(self) -> bool:
        """Whether a classifier's head is taught where to look."""
        return self.head == "attention"

    @property
    def image_size(self) -> int:
        return self.size[0]
