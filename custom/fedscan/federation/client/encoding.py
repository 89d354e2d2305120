"""Tells the filters how to encode what a step sends."""

import json
from collections.abc import Mapping
from typing import Any

from nvflare.apis.dxo import DXO, DataKind, MetaKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedscan.aggregation.codec import EncodingParams, peaks
from fedscan.artifacts.weights import Weights
from fedscan.federation.client.session import SiteSession
from fedscan.federation.filters import BATCH_NORM_NAMES, ENCODING, Received
from fedscan.federation.messages import StageRequest, UpdateRequest
from fedscan.federation.steps import Sends, Step
from fedscan.files import write_atomically


def prepare_for_filters(
    step: Step[Any, Any],
    request: StageRequest,
    session: SiteSession,
    weights: Weights,
    received: Received | None,
    fl_ctx: FLContext,
) -> Shareable:
    """Wraps the weights with the site's weight in the sum, and leaves their encoding in the task's context."""
    if not step.sends_packed:
        return DXO(DataKind.WEIGHTS, weights).to_shareable()
    study, weight = session.study, 1
    last_peaks: Mapping[str, float]
    if step.sends is Sends.OWN_MODEL:
        sites, unit, last_peaks = [session.context.name], 1, peaks(weights)
    elif step.sends is Sends.COUNTS:
        sites, unit, last_peaks = request.sites, len(request.sites), {}
    else:
        assert isinstance(request, UpdateRequest)
        sites, unit, last_peaks = request.sites, request.weight_unit, _scales(request, session, received)
        weight = study.weight_of(session.training_cases)
    purpose = step.purpose(request.stage, step.label(request, study))
    params = EncodingParams(purpose=purpose, sites=sites, weight_unit=unit, last_peaks=last_peaks)
    fl_ctx.set_prop(ENCODING, params, private=True, sticky=False)
    meta = {MetaKey.NUM_STEPS_CURRENT_ROUND: weight, BATCH_NORM_NAMES: session.task.batch_norm_names()}
    return DXO(DataKind.WEIGHTS, weights, meta).to_shareable()


def _scales(request: UpdateRequest, session: SiteSession, received: Received | None) -> Mapping[str, float]:
    """Edges' sums must add up in the cloud, so the last cloud average sets the scales for a whole round."""
    noted = session.context.paths.state / "scales.json"
    if not request.starts_round:
        return dict(json.loads(noted.read_bytes()))
    scales = session.task.scales_after(received.peaks if received else peaks(session.starting_weights()))
    if session.study.local_rounds > 1:
        write_atomically(noted, json.dumps(scales))
    return scales
