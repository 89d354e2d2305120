"""Weights as they travel, beside a request or a response."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.shareable import Shareable

from fedscan.aggregation.codec import MAX_VECTORS, UpdateSchema
from fedscan.artifacts.weights import Weights
from fedscan.errors import RunError

_FORM, _BATCH = "fedscan_form", "fedscan_batch"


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
        except KeyError, TypeError, ValueError:
            raise RunError("an update was malformed.") from None

    @classmethod
    def of(cls, shareable: Shareable) -> Self | None:
        """None if the message holds no weights, or ordinary ones."""
        dxo = dxo_of(shareable)
        return None if dxo is None or _FORM not in dxo.data else cls.from_plain(dxo.data)

    @classmethod
    def expected_in(cls, shareable: Shareable, *, encrypted: bool) -> Self:
        if not (payload := cls.of(shareable)) or payload.is_encrypted != encrypted:
            raise RunError(f"it sent no {'encrypted' if encrypted else 'packed'} update where one was due.")
        return payload


@dataclass(frozen=True, slots=True)
class UpdateBatch:
    """A batch of updates on their way to whoever adds them, each with the sites that it holds."""

    parts: list[tuple[list[str], Payload]]

    @property
    def size(self) -> int:
        return sum(payload.size for _, payload in self.parts)

    def attach(self) -> Shareable:
        return Shareable({_BATCH: [payload.plain() | {"sites": sites} for sites, payload in self.parts]})

    @classmethod
    def of(cls, shareable: Shareable) -> Self:
        return cls([(part["sites"], Payload.from_plain(part)) for part in shareable.get(_BATCH, [])])


def dxo_of(shareable: Shareable) -> DXO | None:
    return from_shareable(shareable) if "DXO" in shareable else None
