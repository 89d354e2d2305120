"""The function that a site runs for each step that uses its data. Any of them can be the first of a new process."""

from collections.abc import Callable
from typing import Any

from fedscan.federation import steps
from fedscan.federation.client import comparison, evaluation, training
from fedscan.federation.client.session import Aggregate, Outcome, SiteSession
from fedscan.federation.messages import Request, Response
from fedscan.federation.steps import Step

type Handler[Q: Request, R: Response] = Callable[[SiteSession, Q, Aggregate], Outcome[R]]

HANDLERS: dict[Step[Any, Any], Handler[Any, Any]] = {}


def _attach[Q: Request, R: Response](step: Step[Q, R], handler: Handler[Q, R]) -> None:
    """A call, and not a literal, so that mypy holds each handler to its step's request and response."""
    HANDLERS[step] = handler


_attach(steps.JOIN, training.join)
_attach(steps.PLAN, training.adopt_plan)
_attach(steps.WARM_UP, training.warm_up)
_attach(steps.TRAIN, training.train)
_attach(steps.VALIDATE, training.validate)
_attach(steps.AVERAGE_NORMS, evaluation.average_norms)
_attach(steps.TEST, evaluation.test)
_attach(steps.TRAIN_ALONE, comparison.train_alone)
_attach(steps.SHARE, comparison.share)
_attach(steps.SCORE, comparison.score)
_attach(steps.SCORE_ENSEMBLE, comparison.score_ensemble)
_attach(steps.TALLY, evaluation.tally)
_attach(steps.SUMMARISE, evaluation.summarise)
_attach(steps.CLOSE, evaluation.close)
