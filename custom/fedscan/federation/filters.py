"""A site's filters. A sum comes in through Decrypt and Unpack; an update goes out through FedBN, Pack and Encrypt.

The executor between them sees ordinary weights: a DXO of NumPy arrays, with its weight in NUM_STEPS_CURRENT_ROUND.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, MetaKey
from nvflare.apis.filter import Filter
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import JobMetaKey
from nvflare.apis.shareable import Shareable
from nvflare.app_common.app_constant import AppConstants

from fedscan.aggregation import bfv, codec
from fedscan.errors import RunError
from fedscan.federation.client.run_key import stored_key
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import refusal
from fedscan.federation.payload import Payload, dxo_of

# Properties of one task's context. Unlike a message's headers, the server cannot set them.
WAS_DECRYPTED, RECEIVED, ENCODING = "fedscan_was_decrypted", "fedscan_received", "fedscan_encoding"
BATCH_NORM_NAMES = "batch_norm_names"  # In an update's meta.


@dataclass(frozen=True, slots=True, kw_only=True)
class Received:
    """A description of the weights that came with this task, from Unpack."""

    peaks: dict[str, float]
    total_weight: int = 0
    contributors: tuple[str, ...] = ()
    purpose: str = ""


class _WeightsFilter(Filter):
    """Lets through messages that hold no weights, and turns a problem into a refusal that says what it was."""

    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        if (dxo := dxo_of(shareable)) is None:
            return shareable
        try:
            return self.convert(shareable, dxo, fl_ctx)
        except RunError as error:
            self.log_error(fl_ctx, str(error), fire_event=False)
            return refusal(str(error))

    @abstractmethod
    def convert(self, shareable: Shareable, dxo: DXO, fl_ctx: FLContext) -> Shareable: ...


class Decrypt(_WeightsFilter):
    """A filter that opens a sum with the run's key, and refuses clear weights."""

    def __init__(self, clear_first_round: bool = False) -> None:
        """`clear_first_round` is for a job whose server hands out the starting weights."""
        super().__init__()
        self.clear_first_round = clear_first_round

    def convert(self, shareable: Shareable, dxo: DXO, fl_ctx: FLContext) -> Shareable:
        payload = Payload.of(shareable)
        if not payload and self.clear_first_round and shareable.get_header(AppConstants.CURRENT_ROUND) == 0:
            return shareable
        if not (payload and payload.is_encrypted):
            raise RunError("it was sent clear weights where encrypted ones were due.")
        secret = stored_key(SiteContext.of(fl_ctx)).secret
        vectors = [bfv.decrypt(secret, vector).tobytes() for vector in payload.vectors]
        fl_ctx.set_prop(WAS_DECRYPTED, True, private=True, sticky=False)
        return Payload(payload.layout, vectors, is_encrypted=False).attach(shareable)


class Unpack(_WeightsFilter):
    """A filter that turns a sum of whole numbers into average weights."""

    def convert(self, shareable: Shareable, dxo: DXO, fl_ctx: FLContext) -> Shareable:
        if not (payload := Payload.of(shareable)):
            received = Received(peaks=codec.peaks(dxo.data))
        elif payload.is_encrypted:
            raise RunError("it was sent encrypted weights, and the job has no Decrypt filter.")
        else:
            average = codec.decode(payload.layout, [np.frombuffer(vector, np.int32) for vector in payload.vectors])
            received = Received(
                peaks=codec.peaks(average.weights),
                total_weight=average.total_weight,
                contributors=average.contributors,
                purpose=payload.layout.purpose,
            )
            DXO(DataKind.WEIGHTS, average.weights).update_shareable(shareable)
        fl_ctx.set_prop(RECEIVED, received, private=True, sticky=False)
        return shareable


class FedBN(_WeightsFilter):
    """A filter that removes the BatchNorm layers, which the executor finds by type and lists in the update's meta."""

    def convert(self, shareable: Shareable, dxo: DXO, fl_ctx: FLContext) -> Shareable:
        if BATCH_NORM_NAMES not in dxo.meta:
            raise RunError(f"FedBN needs the update's meta to hold '{BATCH_NORM_NAMES}'.")
        local = set(dxo.meta[BATCH_NORM_NAMES])
        dxo.data = {name: tensor for name, tensor in dxo.data.items() if name not in local}
        return dxo.update_shareable(shareable)


class Pack(_WeightsFilter):
    """A filter that weights an update, and writes it as whole numbers. It refuses one that is not finite."""

    def convert(self, shareable: Shareable, dxo: DXO, fl_ctx: FLContext) -> Shareable:
        weight = dxo.get_meta_prop(MetaKey.NUM_STEPS_CURRENT_ROUND, 1)
        if dxo.data_kind != DataKind.WEIGHTS or Payload.of(shareable) or weight != int(weight) or weight < 1:
            raise RunError("Pack needs whole weights, not differences, and a whole number of steps or cases.")
        params = fl_ctx.get_prop(ENCODING) or _encoding_of_any_job(fl_ctx)
        layout, vectors = codec.encode(dxo.data, params, site=fl_ctx.get_identity_name(), weight=int(weight))
        return Payload(layout, [vector.tobytes() for vector in vectors], is_encrypted=False).attach(shareable)


class Encrypt(_WeightsFilter):
    """A filter that encrypts a packed update with the run's key."""

    def convert(self, shareable: Shareable, dxo: DXO, fl_ctx: FLContext) -> Shareable:
        payload = Payload.of(shareable)
        if not payload or payload.is_encrypted:
            raise RunError("Encrypt must come straight after Pack.")
        bfv.refuse_beyond_noise_budget(len(payload.layout.sites))
        secret = stored_key(SiteContext.of(fl_ctx)).secret
        vectors = [bfv.encrypt(secret, np.frombuffer(vector, np.int32)) for vector in payload.vectors]
        return Payload(payload.layout, vectors, is_encrypted=True).attach(shareable)


def _encoding_of_any_job(fl_ctx: FLContext) -> codec.EncodingParams:
    sites = sorted(client["name"] for client in fl_ctx.get_prop(FLContextKey.JOB_META)[JobMetaKey.JOB_CLIENTS])
    received = fl_ctx.get_prop(RECEIVED) or Received(peaks={})
    # Until a sum tells the total weight, the least that it can be keeps the precision, at the cost of a carry.
    return codec.EncodingParams(sites=sites, weight_unit=received.total_weight or len(sites), last_peaks=received.peaks)
