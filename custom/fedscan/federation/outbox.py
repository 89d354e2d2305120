"""The last look at whatever leaves a site, after all of a job's filters, and the site's log of it."""

import hashlib

from nvflare.apis.shareable import Shareable

from fedscan.errors import RunError
from fedscan.federation.answering import timestamp
from fedscan.federation.messages import NOTE, Payload, dxo_of, refusal
from fedscan.federation.place import Place

SENT_FILE = "sent.log"


def inspect_and_log(step: str, result: Shareable, place: Place) -> None:
    """Changes a result that may not leave into a refusal. NVFlare ignores an event handler's exceptions."""
    try:
        _log(step, result, place, _describe_weights(step, result, place))
    except Exception as error:
        result.clear()
        result.update(refusal(str(error) if isinstance(error, RunError) else "it could not log what it was sending."))
        _log(step, result, place, "")


def _describe_weights(step: str, result: Shareable, place: Place) -> str:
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
