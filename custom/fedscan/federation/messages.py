"""What the controller and the sites say to each other. Weights travel beside these, as a `Payload`."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import Shareable
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedscan.aggregation.codec import MAX_VECTORS, UpdateSchema
from fedscan.artifacts.results import DatasetSummary, Results, Spending
from fedscan.artifacts.weights import Weights
from fedscan.config.document import Name
from fedscan.errors import RunError
from fedscan.metrics.estimates import Scores
from fedscan.metrics.summable import Summary

NOTE, ANSWER = "fedscan", "fedscan_answer"
_FORM, _PARCEL = "fedscan_form", "fedscan_parcel"

ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9:_-]{0,80}$")]  # It becomes a file's name.


class Note(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    def attach(self, shareable: Shareable | None = None) -> Shareable:
        shareable = Shareable() if shareable is None else shareable
        unset = type(self).model_fields
        shareable[NOTE] = self.model_dump_json(include={key for key, value in self if value != unset[key].default})
        return shareable

    @classmethod
    def of(cls, shareable: Shareable) -> Self:
        try:
            return cls.model_validate_json(shareable.get(NOTE, "{}"))
        except ValidationError:
            raise RunError("a message was malformed.") from None


class Order(Note):
    stage: str = ""
    round: int = 0
    leg: int = 1  # Within the round.
    warmed: int = 0  # How many sites the model has passed through in its warm-up.
    sites: list[Name] = []
    weight_unit: int = 1
    keep_rounds: list[int] = []
    model: ModelName = ""  # To share or to score.
    models: list[ModelName] = []  # To tally, or to make an ensemble of.
    contributors: int = 0  # To the sum that came with it. The site counts them itself.
    chosen: str = ""  # The site that trains on the pooled data, summarises the tallies, or releases the model.
    results: Results | None = None
    certificates: dict[Name, str] = {}
    envelope: str = ""


class Reply(Note):
    """With an update, this is all that can leave a site."""

    problem: str = ""
    census: DatasetSummary | None = None
    held_rounds: list[int] = []
    shares_own_model: bool = False
    loss: float | None = None
    validation: Scores | None = None
    models: dict[str, Scores] = {}
    gain: Scores = {}
    gain_by_generating: dict[str, Scores] = {}
    together: dict[str, Summary] = {}
    privacy: Spending | None = None
    added: list[Name] = []
    certificate: str = ""
    has_key: bool = False
    envelope: str = ""


def refusal(problem: str) -> Shareable:
    shareable = Reply(problem=problem).attach()
    shareable.set_return_code(ReturnCode.EXECUTION_EXCEPTION)
    return shareable


@dataclass(frozen=True, slots=True)
class Payload:
    """An update or a sum as vectors of digits, clear or encrypted."""

    layout: UpdateSchema
    vectors: list[bytes]
    is_encrypted: bool

    @property
    def size(self) -> int:
        return len(self.layout.model_dump_json()) + sum(map(len, self.vectors))

    def attach(self, shareable: Shareable | None = None, **meta: object) -> Shareable:
        dxo = DXO(DataKind.WEIGHTS, self.plain(), meta)
        return dxo.update_shareable(Shareable() if shareable is None else shareable)

    def plain(self) -> dict[str, Any]:
        # The form goes in the data, since NVFlare's shareable generators pass on nothing else for certain.
        form = "encrypted" if self.is_encrypted else "clear"
        return {_FORM: form, "layout": self.layout.model_dump_json(), "vectors": self.vectors}

    def tensors(self) -> Weights:
        """For a checkpoint."""
        return {str(index): np.frombuffer(vector, np.uint8) for index, vector in enumerate(self.vectors)}

    @classmethod
    def from_tensors(cls, tensors: Weights, layout: UpdateSchema, is_encrypted: bool) -> Self:
        return cls(layout, [tensors[str(index)].tobytes() for index in range(len(tensors))], is_encrypted)

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Self:
        try:
            layout, vectors = UpdateSchema.model_validate_json(data["layout"]), data["vectors"]
            if not 0 < len(vectors) <= MAX_VECTORS:
                raise ValueError
            return cls(
                layout,
                [bytes(memoryview(vector)) if type(vector) is not bytes else vector for vector in vectors],
                data[_FORM] == "encrypted",
            )
        except (KeyError, TypeError, ValueError):
            raise RunError("an update was malformed.") from None

    @classmethod
    def of(cls, shareable: Shareable) -> Self | None:
        """None if the message holds no weights, or ordinary ones."""
        dxo = dxo_of(shareable)
        return None if dxo is None or _FORM not in dxo.data else cls.from_plain(dxo.data)

    @classmethod
    def due_in(cls, shareable: Shareable, *, encrypted: bool) -> Self:
        if not (payload := cls.of(shareable)) or payload.is_encrypted != encrypted:
            raise RunError(f"it sent no {'encrypted' if encrypted else 'packed'} update where one was due.")
        return payload


@dataclass(frozen=True, slots=True)
class Parcel:
    """Updates on their way to whoever adds them, each with the sites that it holds."""

    parts: list[tuple[list[str], Payload]]

    @property
    def size(self) -> int:
        return sum(payload.size for _, payload in self.parts)

    def attach(self) -> Shareable:
        return Shareable({_PARCEL: [payload.plain() | {"sites": sites} for sites, payload in self.parts]})

    @classmethod
    def of(cls, shareable: Shareable) -> Self:
        return cls([(part["sites"], Payload.from_plain(part)) for part in shareable.get(_PARCEL, [])])


def dxo_of(shareable: Shareable) -> DXO | None:
    return from_shareable(shareable) if "DXO" in shareable else None
