"""What the controller and the sites say to each other. Weights travel beside these, as a `Payload`."""

from dataclasses import dataclass
from typing import Self

from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import Shareable
from pydantic import BaseModel, ConfigDict, ValidationError

from fedscan.algorithms.fixed_point import MAX_VECTORS, Layout
from fedscan.artifacts.results import Census, Results
from fedscan.config.document import Name
from fedscan.errors import RunError
from fedscan.metrics.estimates import Scores

NOTE = "fedscan"
_FORM = "fedscan_form"


class Note(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    def attach(self, shareable: Shareable | None = None) -> Shareable:
        shareable = Shareable() if shareable is None else shareable
        shareable[NOTE] = self.model_dump_json(exclude_defaults=True)
        return shareable

    @classmethod
    def of(cls, shareable: Shareable) -> Self:
        try:
            return cls.model_validate_json(shareable.get(NOTE, "{}"))
        except ValidationError:
            raise RunError("a message was malformed.") from None


class Order(Note):
    round: int = 0
    sites: list[Name] = []
    weight_unit: int = 1
    keep_rounds: list[int] = []
    model: str = ""  # Which baseline to share or to score.
    chosen: str = ""  # The site that trains on the pooled data, or that releases the model.
    results: Results | None = None
    certificates: dict[Name, str] = {}
    envelope: str = ""


class Reply(Note):
    """With an update, this is all that can leave a site."""

    problem: str = ""
    census: Census | None = None
    held_rounds: list[int] = []
    shares_own_model: bool = False
    loss: float | None = None
    validation: Scores | None = None
    models: dict[str, Scores] = {}
    gain: Scores = {}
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

    layout: Layout
    vectors: list[bytes]
    is_encrypted: bool

    @property
    def size(self) -> int:
        return len(self.layout.model_dump_json()) + sum(map(len, self.vectors))

    def attach(self, shareable: Shareable | None = None, **meta: object) -> Shareable:
        # The form goes in the data, since NVFlare's shareable generators pass on nothing else for certain.
        form = "encrypted" if self.is_encrypted else "clear"
        data = {_FORM: form, "layout": self.layout.model_dump_json(), "vectors": self.vectors}
        return DXO(DataKind.WEIGHTS, data, meta).update_shareable(Shareable() if shareable is None else shareable)

    @classmethod
    def of(cls, shareable: Shareable) -> Self | None:
        """None if the message holds no weights, or ordinary ones."""
        dxo = dxo_of(shareable)
        if dxo is None or _FORM not in dxo.data:
            return None
        try:
            layout, vectors = Layout.model_validate_json(dxo.data["layout"]), dxo.data["vectors"]
            if not 0 < len(vectors) <= MAX_VECTORS:
                raise ValueError
            return cls(
                layout,
                [bytes(memoryview(vector)) if type(vector) is not bytes else vector for vector in vectors],
                dxo.data[_FORM] == "encrypted",
            )
        except (KeyError, TypeError, ValueError):
            raise RunError("an update was malformed.") from None


def dxo_of(shareable: Shareable) -> DXO | None:
    return from_shareable(shareable) if "DXO" in shareable else None
