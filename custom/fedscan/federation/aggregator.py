"""FedAvg on the server. Sites weight their own updates, so the server only adds, and it needs no key."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.aggregator import Aggregator

from fedscan.aggregation.bfv import EncryptedVector
from fedscan.aggregation.codec import UpdateSchema
from fedscan.errors import RunError
from fedscan.federation.payload import Payload


@dataclass(slots=True)
class _Total:
    vectors: list[Any] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)


class SumAggregator(Aggregator):
    """An aggregator that adds each update as it arrives, so memory does not grow with the sites."""

    def __init__(self, encrypted: bool = True) -> None:
        super().__init__()
        self.encrypted = encrypted
        # Updates of another shape are summed apart, so that a bad one that arrives first cannot shut out the rest.
        self._totals: dict[tuple[UpdateSchema, int], _Total] = {}

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        try:
            self.add(fl_ctx.get_peer_context().get_identity_name(), shareable)
        except RunError as error:
            self.log_error(fl_ctx, f"Refused an update: {error}")
            return False
        return True

    def aggregate(self, fl_ctx: FLContext) -> Shareable:
        return self.take()[0].attach()

    def reset(self, fl_ctx: FLContext) -> None:
        self._totals = {}

    def add(self, site: str, shareable: Shareable) -> None:
        self.add_sum([site], Payload.expected_in(shareable, encrypted=self.encrypted))

    def add_sum(self, sites: Sequence[str], payload: Payload) -> None:
        """One site's update, or a sum of several. It is checked whole before any of it is added."""
        already = {site for total in self._totals.values() for site in total.sites}
        if not set(sites) <= set(payload.layout.sites) - already:
            raise RunError("it sent a second update, or one that it is not named in.")
        vectors: list[Any] = [EncryptedVector(data) if self.encrypted else _digits(data) for data in payload.vectors]
        if len(set(map(len, vectors))) > 1:
            raise RunError("an update was malformed.")
        total = self._totals.setdefault((payload.layout, len(vectors[0])), _Total())
        for index, vector in enumerate(vectors[: len(total.vectors)]):
            total.vectors[index] += vector
        total.vectors += [vector if self.encrypted else vector.copy() for vector in vectors[len(total.vectors) :]]
        total.sites += sites

    def take(self) -> tuple[Payload, list[str]]:
        """The sum and the sites in it. The aggregator is then empty."""
        totals, self._totals = self._totals, {}
        if not totals:
            raise RunError("No site sent a usable update.")
        (layout, _), total = max(totals.items(), key=lambda item: len(item[1].sites))
        return Payload(layout, [vector.tobytes() for vector in total.vectors], self.encrypted), sorted(total.sites)


def _digits(data: bytes) -> Any:
    if not data or len(data) % 4:
        raise RunError("an update was malformed.")
    return np.frombuffer(data, np.int32)
