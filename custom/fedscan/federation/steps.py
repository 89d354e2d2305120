"""The table of steps: all that a server may ask of a site. Both sides read it, and a site holds the server to it.

A site's policy checks, the task lists in the client's config and the route of an update all follow from an entry.
To add a step, add its entry here, attach a handler in `client/handlers.py`, and call it from a workflow in `server/`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from fedscan.config.stages import Stage
from fedscan.config.study import Study
from fedscan.federation import messages
from fedscan.strategies import strategy_of
from fedscan.tasks import task_kind


class Sends(Enum):
    """What leaves a site beside its response."""

    NOTHING = auto()
    UPDATE = auto()  # Weights for a sum, by the study's topology.
    COUNTS = auto()  # A metric's, for a sum. Only the server adds them, since it alone could not open them.
    OWN_MODEL = auto()  # Passed on whole, so other sites can read it.
    RELEASED_MODEL = auto()  # In the clear, if the study asks and the policy agrees.
    RELAYED_SUM = auto()  # Of others' updates, unopened.
    PREDICTIONS = auto()  # Under the requester's key.


class Role(Enum):
    """The part that a participant plays in a step. Each has its own executor."""

    STUDY = auto()
    ADDER = auto()
    KEY_KEEPER = auto()
    PREDICTOR = auto()


@dataclass(frozen=True, slots=True)
class ExpectedAggregate:
    """The sum that must come with a request, so the server cannot replay a round or pass one update off as a sum."""

    purpose: str
    contributors: int  # At least.


@dataclass(frozen=True, slots=True)
class Membership:
    """A site's standing in a stage, as the site itself works it out."""

    study: Study
    site: str
    quorum: int

    def fewest_at_edge(self, sites: list[str]) -> int:
        """In the sum that comes back from this site's edge, if every absence falls there."""
        neighbours = next((group for group in self.study.edges_of(sites).values() if self.site in group), [])
        return max(1, len(neighbours) - (len(sites) - self.quorum))


@dataclass(frozen=True, eq=False)
class Step[Q: messages.Request, R: messages.Response]:
    """One thing that a server may ask of a site. Its name is NVFlare's task name."""

    name: str
    request: type[Q]
    response: type[R]
    role: Role = Role.STUDY
    when: Callable[[Stage], bool] = lambda stage: True
    in_preflight: bool = False
    is_first: bool = False  # It comes before the run's key, and may have to wait for the site's process to start.
    expects: Callable[[Q, Membership], ExpectedAggregate | None] | None = None
    sends: Sends = Sends.NOTHING
    label: Callable[[Q, Study], object] = lambda request, study: 0  # Tells this step's sums apart, in their purpose.
    omits_local_layers: bool = False  # Those that the strategy keeps at the site.

    @property
    def sends_into_sum(self) -> bool:
        return self.sends in (Sends.UPDATE, Sends.COUNTS)

    @property
    def sends_packed(self) -> bool:
        """Whether what it sends goes through Pack and Encrypt."""
        return self.sends_into_sum or self.sends is Sends.OWN_MODEL

    def is_in(self, stage: Stage, *, preflight: bool = False) -> bool:
        return self.when(stage) and (self.in_preflight or not preflight)

    def purpose(self, stage: str, label: object) -> str:
        """What some weights are for. It is sealed into their sum, and stored runs hold it."""
        return f"{stage} {self.name} {label}".strip()

    def title(self, request: Q) -> str:
        """How an error names it."""
        return f"Round {request.round}" if isinstance(request, messages.TrainRequest) else f"The '{self.name}' step"


STEPS: dict[str, Step[Any, Any]] = {}


def _listed[Q: messages.Request, R: messages.Response](step: Step[Q, R]) -> Step[Q, R]:
    STEPS[step.name] = step
    return step


def _sum_from(step: Step[Any, Any], label: object, request: messages.StageRequest, sites: int) -> ExpectedAggregate:
    return ExpectedAggregate(step.purpose(request.stage, label), sites)


def _train_label(number: int, edge_round: int, study: Study) -> str:
    return f"{number}.{edge_round}" if edge_round < study.local_rounds else str(number)


def _warmed_model(request: messages.WarmUpRequest, member: Membership) -> ExpectedAggregate | None:
    return _sum_from(WARM_UP, request.warmed, request, 1) if request.warmed and member.study.warm_up_passes else None


def _last_average(request: messages.RoundRequest, member: Membership) -> ExpectedAggregate | None:
    return _sum_from(TRAIN, request.round - 1, request, member.quorum) if request.round > 1 else None


def _start_of_training(request: messages.TrainRequest, member: Membership) -> ExpectedAggregate | None:
    if request.starts_round:
        return _last_average(request, member) or _warmed_model(request, member)
    label = _train_label(request.round, request.edge_round - 1, member.study)
    return _sum_from(TRAIN, label, request, member.fewest_at_edge(request.sites))


def _kept_average(request: messages.RoundRequest, member: Membership) -> ExpectedAggregate:
    return _sum_from(TRAIN, request.round, request, member.quorum)


def _final_average(request: messages.RoundRequest, member: Membership) -> ExpectedAggregate:
    source = AVERAGE_NORMS if strategy_of(member.study).keeps_batch_norm_local else TRAIN
    return _sum_from(source, request.round, request, member.quorum)


def _has_baselines(stage: Stage) -> bool:
    return stage.study.baselines and task_kind(stage.study.task).can_train_alone


def _passes_models_round(stage: Stage) -> bool:
    return (_has_baselines(stage) and not stage.trial) or stage.study.ensemble


def _scores_together(stage: Stage) -> bool:
    """A trial's sites hold different modalities, whose scores mean nothing together."""
    return task_kind(stage.study.task).has_summable_metric and not stage.trial


JOIN = _listed(Step("join", messages.StageRequest, messages.JoinResponse, in_preflight=True, is_first=True))
SHOW_CERTIFICATE = _listed(Step("show_certificate", messages.Request, messages.CertificateResponse, Role.KEY_KEEPER))
SEAL_KEY = _listed(Step("seal_key", messages.SealKeyRequest, messages.SealKeyResponse, Role.KEY_KEEPER))
TAKE_KEY = _listed(Step("take_key", messages.TakeKeyRequest, messages.Response, Role.KEY_KEEPER))
PLAN = _listed(Step("plan", messages.PlanRequest, messages.PlanResponse))
WARM_UP: Step[messages.WarmUpRequest, messages.Response] = _listed(
    Step(
        "warm_up",
        messages.WarmUpRequest,
        messages.Response,
        when=lambda stage: stage.study.warm_up_passes > 0,
        expects=_warmed_model,
        sends=Sends.OWN_MODEL,
        label=lambda request, _: request.warmed + 1,
    )
)
TRAIN: Step[messages.TrainRequest, messages.TrainResponse] = _listed(
    Step(
        "train",
        messages.TrainRequest,
        messages.TrainResponse,
        expects=_start_of_training,
        sends=Sends.UPDATE,
        label=lambda request, study: _train_label(request.round, request.edge_round, study),
        omits_local_layers=True,
    )
)
ADD = _listed(Step("add", messages.Request, messages.AddResponse, Role.ADDER, sends=Sends.RELAYED_SUM))
VALIDATE = _listed(Step("validate", messages.ValidateRequest, messages.ValidateResponse, expects=_last_average))
AVERAGE_NORMS: Step[messages.UpdateRequest, messages.Response] = _listed(
    Step(
        "average_norms",
        messages.UpdateRequest,
        messages.Response,
        when=lambda stage: strategy_of(stage.study).keeps_batch_norm_local,
        expects=_kept_average,
        sends=Sends.UPDATE,
        label=lambda request, _: request.round,
    )
)
TEST = _listed(Step("test", messages.RoundRequest, messages.TestResponse, expects=_final_average))
TRAIN_ALONE = _listed(Step("train_alone", messages.TrainAloneRequest, messages.TrainAloneResponse, when=_has_baselines))
SHARE = _listed(
    Step(
        "share",
        messages.ModelRequest,
        messages.Response,
        when=_passes_models_round,
        sends=Sends.OWN_MODEL,
        label=lambda request, _: request.model,
    )
)
SCORE = _listed(
    Step(
        "score",
        messages.ModelRequest,
        messages.ScoresResponse,
        when=_passes_models_round,
        expects=lambda request, _: _sum_from(SHARE, request.model, request, 1),
    )
)
SCORE_ENSEMBLE = _listed(
    Step("score_ensemble", messages.ModelsRequest, messages.ScoresResponse, when=lambda stage: stage.study.ensemble)
)
TALLY = _listed(Step("tally", messages.ModelsRequest, messages.Response, when=_scores_together, sends=Sends.COUNTS))
SUMMARISE = _listed(
    Step(
        "summarise",
        messages.SummariseRequest,
        messages.SummariseResponse,
        when=_scores_together,
        expects=lambda request, member: _sum_from(TALLY, 0, request, member.quorum),
    )
)
CLOSE = _listed(
    Step(
        "close", messages.CloseRequest, messages.Response, when=lambda stage: not stage.name, sends=Sends.RELEASED_MODEL
    )
)
ANSWER_REQUEST = _listed(
    Step("answer_request", messages.Request, messages.Response, Role.PREDICTOR, sends=Sends.PREDICTIONS)
)
