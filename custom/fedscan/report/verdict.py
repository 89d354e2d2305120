"""Says in words whether joining was worth it, and no more than the intervals support."""

from fedscan.artifacts.results import Results
from fedscan.metrics.estimates import Estimate


def verdict(gain: Estimate | None, higher_is_better: bool = True) -> str:
    if gain is None or gain.low is None or gain.high is None:
        return "too few cases to say"
    if gain.low <= 0 <= gain.high:
        return "no clear difference"
    return "better" if (gain.low > 0) == higher_is_better else "worse"


def headline(results: Results) -> str:
    if results.status != "finished":
        return "This run has not finished, so it cannot say yet."
    if not results.study.baselines:
        return "This run cannot say, since no site also trained alone. Run it with --baselines, or 'baselines: true'."
    by_verdict: dict[str, list[str]] = {}
    for name, site in results.sites.items():
        by_verdict.setdefault(verdict(site.gain.get("dice")), []).append(name)
    clauses = {
        "better": "outlines lesions better than training alone at",
        "worse": "outlines lesions worse than training alone at",
        "no clear difference": "shows no clear difference in Dice from training alone at",
        "too few cases to say": "has too few test cases to be compared at",
    }
    found = [f"{clause} {', '.join(by_verdict[kind])}" for kind, clause in clauses.items() if kind in by_verdict]
    return f"The federated model {'; '.join(found)}."
