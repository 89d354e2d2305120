"""What a site does at each step of a study. Each step can be the first of a new process."""

from collections.abc import Callable

from fedscan.artifacts.weights import Weights
from fedscan.federation.messages import Order
from fedscan.federation.site import comparing, testing, training
from fedscan.federation.site.bench import Answer, Bench

STEPS: dict[str, Callable[[Bench, Order, Weights], Answer]] = {
    step.__name__: step
    for step in (
        *(training.join, training.warm_up, training.train, training.validate),
        *(testing.average_norms, testing.test, testing.tally, testing.summarise, testing.close),
        *(comparing.train_alone, comparing.share, comparing.score, comparing.score_ensemble),
    )
}
