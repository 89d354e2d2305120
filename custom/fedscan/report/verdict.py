"""Says in words what a run shows, and no more than the intervals support."""

from collections.abc import Iterator, Mapping

from fedscan.artifacts.results import ALONE, OWN, Results
from fedscan.config.stages import TRIAL_MODELS
from fedscan.metrics.estimates import Estimate
from fedscan.metrics.generation import MOST_COPIES
from fedscan.report.claims import cautions

_FEWEST_CASES = 10  # Resampling fewer gives intervals that cannot be trusted.
_SKILLS = {
    "segmentation": ("outlines", "Dice"),
    "classification": ("tells the classes apart", "AUC"),
    "detection": ("finds lesions", "AP50"),
}


def verdict(gain: Estimate | None, higher_is_better: bool = True) -> str:
    if gain is None or gain.low is None or gain.high is None or gain.cases < _FEWEST_CASES:
        return "too few cases to say"
    if gain.low <= 0 <= gain.high:
        return "no clear difference"
    return "better" if (gain.low > 0) == higher_is_better else "worse"


def headline(results: Results) -> str:
    if results.status != "finished":
        return "This run has not finished, so it cannot say yet."
    if results.study.task == "generation":
        return " ".join(_of_trials(results)) or "This run cannot say, since no site trained with generated images."
    if results.study.privacy:
        return "This run cannot say, since training alone would lie outside the privacy budget."
    if not results.study.baselines:
        return "This run cannot say, since no site also trained alone. Run it with --baselines, or 'baselines: true'."
    gains = {name: site.gain.get(results.catalogue.lead) for name, site in results.sites.items()}
    return f"The federated model {_compared(gains, results.study.task, 'training alone')}."


def warnings(results: Results) -> Iterator[str]:
    """What a reader of the scores must not miss."""
    yield from cautions(results)
    if results.study.privacy and results.best_round and len(results.rounds) < results.study.rounds:
        yield f"Training stopped after round {len(results.rounds)}, since another would have passed the privacy budget."
    target = results.target
    if results.test and results.study.task == "classification" and target.exclusive and not target.positive:
        yield "The labels do not say which class is positive. For sensitivity, set classification.positive."
    for name, site in results.sites.items() if results.study.task == "generation" else ():
        scores = site.models.get(OWN, {})
        if scores and not site.held_out:
            yield f"{name} has one patient, so its scores are not held out: they compare samples with training images."
        if "copies" in scores and scores["copies"].value > max(MOST_COPIES, scores["real_copies"].value):
            yield (
                f"The generator copies {name}'s training images: {scores['copies'].value:.0%} of its samples are far "
                "nearer to one than real images are. Treat the generator and its samples as patient data."
            )


def _of_trials(results: Results) -> Iterator[str]:
    for task, trial in ((task, results.stages[task]) for task in TRIAL_MODELS if task in results.stages):
        gains = {
            name: site.gain_by_generating.get(ALONE, {}).get(trial.catalogue.lead) for name, site in trial.sites.items()
        }
        yield f"With generated images, a site's {TRIAL_MODELS[task]} {_compared(gains, task, 'training without them')}."
        if "better" not in map(verdict, gains.values()):
            yield "They were not shown to help."


def _compared(gains: Mapping[str, Estimate | None], task: str, other: str) -> str:
    skill, metric = _SKILLS[task]
    clauses = {
        "better": f"{skill} better than {other} at",
        "worse": f"{skill} worse than {other} at",
        "no clear difference": f"shows no clear difference in {metric} from {other} at",
        "too few cases to say": "has too few test cases to be compared at",
    }
    found = {kind: [name for name, gain in gains.items() if verdict(gain) == kind] for kind in clauses}
    return "; ".join(f"{clauses[kind]} {', '.join(names)}" for kind, names in found.items() if names)
