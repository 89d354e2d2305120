"""What a site checks before it runs a step: the table of steps, its own policy, and the sum that it was sent."""

from typing import Any

from nvflare.apis.fl_context import FLContext

from fedscan.config.study import Study
from fedscan.errors import RunError
from fedscan.federation.client.run_key import stored_key
from fedscan.federation.context import SiteContext
from fedscan.federation.filters import RECEIVED, WAS_DECRYPTED, Received
from fedscan.federation.messages import StageRequest
from fedscan.federation.steps import STEPS, ExpectedAggregate, Membership, Role, Sends, Step

_NO_SUCH_STEP = "it was asked for a step that is not part of this study."


def step_named(task_name: str, role: Role) -> Step[Any, Any]:
    if (step := STEPS.get(task_name)) is None or step.role is not role:
        raise RunError(_NO_SUCH_STEP)
    return step


def admit(step: Step[Any, Any], request: StageRequest, context: SiteContext) -> Membership:
    """Refuses a step that the study does not have, or that the site's policy forbids."""
    whole, study, policy = context.job.study, context.stage.study, context.policy
    if not step.is_in(context.stage, preflight=context.job.preflight):
        raise RunError(_NO_SUCH_STEP)
    context.admit_study()
    context.dataset(context.name)  # Refuses a dataset that is not on offer.
    if whole.shows_own_model or step.sends is Sends.OWN_MODEL:
        policy.admit_showing_own_model()
    # Once there is a signed key, it says who is in the run, and the server's word is not needed.
    is_before_key = (step.is_first or context.job.preflight) and not request.stage
    sites = stored_key(context).sites if study.encryption and not is_before_key else request.sites
    member = Membership(study, context.name, study.quorum_of(len(sites)))
    if step.sends_into_sum or step.is_first:  # A run that would be refused later is refused before it starts.
        # A sum need not hide an update that the site shows anyway.
        policy.admit_sums_of(len(sites) if whole.shows_own_model else member.quorum)
        is_alone_at_edge = [context.name] in study.edges_of(request.sites).values()
        if study.local_rounds > 1 and not (whole.shows_own_model or is_alone_at_edge):
            policy.admit_sums_of(member.fewest_at_edge(request.sites))
    return member


def check_received(fl_ctx: FLContext, study: Study, expected: ExpectedAggregate | None) -> Received | None:
    """Refuses any sum but the expected one. Where none is expected, whatever came is ignored."""
    if expected is None:
        return None
    received: Received | None = fl_ctx.get_prop(RECEIVED)
    if study.encryption and not fl_ctx.get_prop(WAS_DECRYPTED):
        raise RunError("it was sent clear weights, or none, where encrypted ones were due.")
    if not received or received.purpose != expected.purpose:
        raise RunError(f"it was not sent the sum that was due ({expected.purpose}).")
    if (count := len(received.contributors)) < expected.contributors:
        raise RunError(f"it was sent a sum of {count} sites, and the study requires {expected.contributors}.")
    return received
