"""A site's steps from joining to the last round.

A local round is one spell of training at a site. They are counted through the run: one a round, or one an edge round.
"""

import shutil
from itertools import takewhile

import numpy as np

from fedscan.artifacts.model import UNPRUNED_MODEL
from fedscan.data.manifest import write_findings
from fedscan.federation.client.privacy_ledger import PrivacyLedger
from fedscan.federation.client.session import Aggregate, Outcome, SiteSession
from fedscan.federation.context import SiteContext
from fedscan.federation.messages import (
    JoinResponse,
    PlanRequest,
    PlanResponse,
    Response,
    StageRequest,
    TrainRequest,
    TrainResponse,
    ValidateRequest,
    ValidateResponse,
    WarmUpRequest,
)
from fedscan.metrics.estimates import Scores
from fedscan.models import spatial_dims_of
from fedscan.planning.summary import summarise
from fedscan.strategies import strategy_of
from fedscan.tasks.base import WARM_UP
from fedscan.tasks.hardware import best_device, has_bf16
from fedscan.training import loops
from fedscan.training.starting import refuse_unfit_network


def join(session: SiteSession, request: StageRequest, _: Aggregate) -> Outcome[JoinResponse]:
    context, study = session.context, session.context.stage.study
    _forget_earlier_folds(context)
    summary = summarise(session.index, study, session.min_cases)
    summary.fingerprint.has_gpu = best_device().type == "cuda"
    summary.fingerprint.has_bf16 = has_bf16(best_device())
    summary.fingerprint.network_dims = spatial_dims_of(study.task, study.model.name)
    ledger = PrivacyLedger(context, study, session.training_cases) if study.privacy and context.job.preflight else None
    return Outcome(
        JoinResponse(
            summary=summary,
            held_rounds=[
                held // study.local_rounds for held in session.checkpoints.rounds() if held % study.local_rounds == 0
            ],
            shares_own_model=context.policy.share_own_model,
            privacy=ledger.spending() if ledger else None,
        )
    )


def adopt_plan(session: SiteSession, request: PlanRequest, _: Aggregate) -> Outcome[PlanResponse]:
    """All that could refuse the plan happens here, before any site trains."""
    session.adopt(request.plan)
    task, ledger = session.task, session.privacy_ledger
    checksum = sum(float(np.abs(tensor).sum() + tensor.sum()) for tensor in task.weights().values())
    refuse_unfit_network(task)
    write_findings(session.context.paths.results / "findings.csv", session.findings)
    session.data.prepare_splits()
    session.commit_to_splits()
    return Outcome(PlanResponse(start_checksum=checksum, privacy=ledger.spending() if ledger else None))


def warm_up(session: SiteSession, request: WarmUpRequest, passed_on: Aggregate) -> Outcome[Response]:
    session.restore(0, passed_on.weights)
    session.mark_dirty()
    session.trainer.train(f"warm-up {request.warmed + 1}", (0, WARM_UP), session.study.epochs)
    return Outcome(Response(), session.task.update())


def validate(session: SiteSession, request: ValidateRequest, average: Aggregate) -> Outcome[ValidateResponse]:
    _go_on_from(session, (request.round - 1) * session.study.local_rounds, request, average)
    return Outcome(ValidateResponse(validation=_validation(session, request)))


def train(session: SiteSession, request: TrainRequest, average: Aggregate) -> Outcome[TrainResponse]:
    study, ledger = session.study, session.privacy_ledger
    local_round = (request.round - 1) * study.local_rounds + request.edge_round
    _go_on_from(session, local_round - 1, request, average)
    response = TrainResponse(validation=_validation(session, request) if request.starts_round else None)
    if study.pruning and study.last_dense_round and local_round == study.last_dense_round * study.local_rounds + 1:
        session.save_model(session.context.paths.results / UNPRUNED_MODEL)
    if ledger:
        session.trainer.noise_multiplier = ledger.charge_local_round()
        response.privacy = ledger.spending()
    session.mark_dirty()
    loss = session.trainer.train_round(local_round, strategy_of(study).callbacks(study))
    session.save_checkpoint(local_round)
    response.loss = loss if session.training_cases >= session.min_cases and not study.privacy else None
    return Outcome(response, session.task.update())


def _go_on_from(session: SiteSession, local_round: int, request: ValidateRequest, average: Aggregate) -> None:
    """Restores that local round, and drops the checkpoints that the server can no longer go back to."""
    wanted = local_round, *(number * session.study.local_rounds for number in request.keep_rounds)
    session.checkpoints.keep_only(set(map(session.last_held, wanted)))
    session.restore(local_round, average.weights)


def _validation(session: SiteSession, request: ValidateRequest) -> Scores | None:
    """The scores of the last round's average, before any local training."""
    if request.round == 1:
        return None
    scores = loops.validate(session.task, session.data).means(session.min_cases)
    return {name: scores[name] for name in session.task.catalogue.headlines if name in scores}


def _forget_earlier_folds(context: SiteContext) -> None:
    """Once a fold is scored, nothing needs its models."""
    if not (fold := context.stage.fold):
        return
    for stage in takewhile(lambda stage: stage.fold != fold, context.job.stages.values()):
        if stage.fold:
            shutil.rmtree(context.paths.state_of(stage), ignore_errors=True)
