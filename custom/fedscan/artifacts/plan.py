"""A study's plan: what the sites' summaries settle, the same for all of them."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from fedscan.config.preprocessing import Preprocessing
from fedscan.config.target import Target


class Plan(BaseModel):
    """The classes, the preprocessing, and values for the keys that the study left out."""

    model_config = ConfigDict(frozen=True)

    target: Target
    preprocessing: Preprocessing
    settings: dict[str, Any] = {}
    notes: tuple[str, ...] = ()  # What a reader would not expect, such as structures that are left out.
