"""The last look at whatever leaves a site, after all of a job's filters, and the site's log of it."""

import hashlib

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedscan.errors import RunError
from fedscan.federation.answering import DiscreetExecutor, timestamp
from fedscan.federation.messages import ANSWER, NOTE, Payload, dxo_of, refusal
from fedscan.federation.place import Place

SENT_FILE = "sent.log"


class LoggingExecutor(DiscreetExecutor):
    """A job has one. It sees the results of the job's other executors too."""

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.AFTER_TASK_RESULT_FILTER:
            step, result = fl_ctx.get_prop(FLContextKey.TASK_NAME), fl_ctx.get_prop(FLContextKey.TASK_RESULT)
            _inspect_and_log(step, result, Place.of(fl_ctx))


def _inspect_and_log(step: str, result: Shareable, place: Place) -> None:
    """Changes a result that may not leave into a refusal. NVFlare ignores an event handler's exceptions."""
    try:
        _log(step, result, place, _describe_weights(step, result, place))
    except Exception as error:
        result.clear()
        result.update(refusal(str(error) if isinstance(error, RunError) else "it could not log what it was sending."))
        _log(step, result, place, "")


def _describe_weights(step: str, result: Shareable, place: Place) -> str:
    if ANSWER in result:
        return f"scores under the requester's key ({len(result[ANSWER])} bytes)"
    if (dxo := dxo_of(result)) is None:
        return ""
    if step == "close" and place.job.study.release_model and place.policy.release_model:
        return f"the trained model, in the clear ({len(dxo.data)} tensors)"
    payload = Payload.of(result)
    if not payload or (place.job.study.encryption and not payload.is_encrypted):
        raise RunError("the job would have sent its update unencrypted. Export the job again, and do not edit it.")
    digest = hashlib.sha256()
    for vector in payload.vectors:
        digest.update(vector)
    form = "encrypted" if payload.is_encrypted else "UNENCRYPTED"
    return f"{form} weights for '{payload.layout.purpose}' ({payload.size} bytes, SHA-256 {digest.hexdigest()})"


def _log(step: str, result: Shareable, place: Place, weights: str) -> None:
    with (place.log_folder / SENT_FILE).open("a", encoding="utf-8") as log:
        print(
            timestamp(),
            f"job {place.job_id}",
            f"{step}:",
            result.get(NOTE, "{}"),
            f"and {weights}" if weights else "",
            file=log,
        )
