"""The request and the response of each step. With a `Payload`, the responses are all that can leave a site."""

from typing import Annotated, Self

from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import Shareable
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedscan.artifacts.plan import Plan
from fedscan.artifacts.results import Results, Spending
from fedscan.artifacts.summary import DatasetSummary
from fedscan.config.document import Name
from fedscan.config.study import Study
from fedscan.errors import RunError
from fedscan.metrics.estimates import Scores
from fedscan.metrics.summable import Summary

MESSAGE, ANSWER = "fedscan", "fedscan_answer"  # Keys of a Shareable.
MEMBER = "member:"  # Before a site's name, it names that site's model in an ensemble.

ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9:_-]{0,80}$")]  # It becomes a file's name.


class Message(BaseModel):
    """A typed record that travels as JSON in a Shareable, without the fields that have their defaults."""

    model_config = ConfigDict(allow_inf_nan=False)

    def attach(self, shareable: Shareable | None = None) -> Shareable:
        shareable = Shareable() if shareable is None else shareable
        fields = type(self).model_fields
        given = {key for key, value in self if value != fields[key].default}
        shareable[MESSAGE] = self.model_dump_json(include=given)
        return shareable

    @classmethod
    def of(cls, shareable: Shareable) -> Self:
        try:
            return cls.model_validate_json(shareable.get(MESSAGE, "{}"))
        except ValidationError:
            raise RunError("a message was malformed.") from None


class Request(Message):
    """A message from the server to a site."""

    model_config = ConfigDict(extra="forbid")


class StageRequest(Request):
    """A request within one stage of a study."""

    stage: str = ""
    sites: list[Name] = []


class PlanRequest(StageRequest):
    """A request to adopt the plan, and to prepare the cases and the network by it."""

    plan: Plan


class WarmUpRequest(StageRequest):
    """A request to train the model that other sites have passed on."""

    warmed: int = 0  # How many sites it has passed through.


class RoundRequest(StageRequest):
    """A request about one round."""

    round: int


class ValidateRequest(RoundRequest):
    """A request to score the average that a round starts from."""

    keep_rounds: list[int] = []  # Those that the server may still go back to.


class UpdateRequest(RoundRequest):
    """A request for weights that go into a sum."""

    weight_unit: int = 1

    @property
    def starts_round(self) -> bool:
        return True

    def ends_round(self, study: Study) -> bool:
        """Whether the sum goes to the cloud, and not straight back from an edge."""
        return True


class TrainRequest(UpdateRequest, ValidateRequest, WarmUpRequest):
    """A request to validate the last average, and train from it."""

    edge_round: int = 1  # Within the round.

    @property
    def starts_round(self) -> bool:
        return self.edge_round <= 1

    def ends_round(self, study: Study) -> bool:
        return self.edge_round == study.local_rounds


class TrainAloneRequest(StageRequest):
    """A request to train the baselines."""

    pooler: str = ""  # In a simulation, the site that also trains on everyone's data.


class ModelRequest(StageRequest):
    """A request to share or to score one site's model."""

    model: ModelName


class ModelsRequest(StageRequest):
    """A request to tally several models, or to make an ensemble of them."""

    models: list[ModelName] = []


class SummariseRequest(ModelsRequest):
    """A request to turn summed counts into scores."""

    summariser: str  # The one site that sends the federation's.


class CloseRequest(StageRequest):
    """A request to write the site's report."""

    results: Results
    releaser: str  # The one site that sends the model, if the study releases it.


class SealKeyRequest(Request):
    """A request to seal the run's key to these sites."""

    certificates: dict[Name, str] = {}


class TakeKeyRequest(Request):
    """A request to open and keep the run's key."""

    envelope: str


class Response(Message):
    """A message from a site that has done its step."""


class JoinResponse(Response):
    """A site's description of its data and its stored state."""

    summary: DatasetSummary
    held_rounds: list[int] = []
    shares_own_model: bool = False
    privacy: Spending | None = None  # In a pre-flight.


class PlanResponse(Response):
    """A site's word that it is ready to train."""

    start_checksum: float  # Of its starting weights, which each site builds for itself.
    privacy: Spending | None = None


class ValidateResponse(Response):
    """A site's scores of the last round's average."""

    validation: Scores | None = None


class TrainResponse(ValidateResponse):
    """What goes with a site's update."""

    loss: float | None = None
    privacy: Spending | None = None


class ScoresResponse(Response):
    """A site's test scores, by model."""

    models: dict[str, Scores] = {}


class TestResponse(ScoresResponse):
    """The federated models' test scores, and how many runs and resumed runs have scored those very cases."""

    looks: int = 1


class SummariseResponse(ScoresResponse):
    """A site's test scores, with those on all the sites' cases together."""

    together: dict[str, Summary] = {}


class TrainAloneResponse(SummariseResponse):
    """The baselines' test scores, and what the site gained over them."""

    gain: Scores = {}
    gain_by_generating: dict[str, Scores] = {}


class AddResponse(Response):
    """The sites whose updates are in a relayed sum."""

    added: list[Name] = []


class CertificateResponse(Response):
    """A site's certificate, its version of TenSEAL, and whether it holds the run's key already."""

    certificate: str
    tenseal: str = Field(pattern=r"^[\w.+-]{1,40}$")
    has_key: bool = False


class SealKeyResponse(Response):
    """The run's key, sealed to each site."""

    envelope: str


class Refusal(Message):
    """A message from a site that has not done its step, with the reason that it may give."""

    problem: str = ""


def refusal(problem: str) -> Shareable:
    shareable = Refusal(problem=problem).attach()
    shareable.set_return_code(ReturnCode.EXECUTION_EXCEPTION)
    return shareable
