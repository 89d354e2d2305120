"""The last look at whatever leaves a site, after all of a job's filters, and the site's log of it."""

import hashlib

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedscan.errors import RunError
from fedscan.federation.client.redacting import RedactingExecutor, timestamp
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import ANSWER, MESSAGE, refusal
from fedscan.federation.payload import Payload, dxo_of
from fedscan.federation.steps import STEPS, Sends

SENT_FILE = "sent.log"


class AuditingExecutor(RedactingExecutor):
    """An executor that inspects and logs every result, those of the other executors too. A job has one."""

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.AFTER_TASK_RESULT_FILTER:
            task_name, result = fl_ctx.get_prop(FLContextKey.TASK_NAME), fl_ctx.get_prop(FLContextKey.TASK_RESULT)
            _inspect_and_log(task_name, result, SiteContext.of(fl_ctx))


def _inspect_and_log(task_name: str, result: Shareable, context: SiteContext) -> None:
    """Changes a result that may not leave into a refusal. NVFlare ignores an event handler's exceptions."""
    try:
        _log(task_name, result, context, _describe_weights(task_name, result, context))
    except Exception as error:
        result.clear()
        result.update(refusal(str(error) if isinstance(error, RunError) else "it could not log what it was sending."))
        _log(task_name, result, context, "")


def _describe_weights(task_name: str, result: Shareable, context: SiteContext) -> str:
    if ANSWER in result:
        return f"scores under the requester's key ({len(result[ANSWER])} bytes)"
    if (dxo := dxo_of(result)) is None:
        return ""
    is_release = task_name in STEPS and STEPS[task_name].sends is Sends.RELEASED_MODEL
    if is_release and context.job.study.release_model and context.policy.release_model:
        return f"the trained model, in the clear ({len(dxo.data)} tensors)"
    payload = Payload.of(result)
    if not payload or (context.job.study.encryption and not payload.is_encrypted):
        raise RunError("the job would have sent its update unencrypted. Export the job again, and do not edit it.")
    digest = hashlib.sha256()
    for vector in payload.vectors:
        digest.update(vector)
    form = "encrypted" if payload.is_encrypted else "UNENCRYPTED"
    return f"{form} weights for '{payload.layout.purpose}' ({payload.size} bytes, SHA-256 {digest.hexdigest()})"


def _log(task_name: str, result: Shareable, context: SiteContext, weights: str) -> None:
    with (context.log_folder / SENT_FILE).open("a", encoding="utf-8") as log:
        print(
            timestamp(),
            f"job {context.job_id}",
            f"{task_name}:",
            result.get(MESSAGE, "{}"),
            f"and {weights}" if weights else "",
            file=log,
        )
