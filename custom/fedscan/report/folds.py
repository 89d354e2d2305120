"""The rows of a cross-validation's table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fedscan.artifacts.results import GENERATED, OWN, Results
from fedscan.metrics.estimates import Scores
from fedscan.metrics.folds import Spread, paired_p_value, spread_of
from fedscan.report.titles import model_titles


@dataclass(frozen=True, slots=True, kw_only=True)
class FoldRow:
    title: str
    site: str | None  # None for all the sites.
    model: str
    model_title: str
    spread: Spread
    difference: float | None  # The first model of its group, less this one.
    p_value: float | None


def fold_rows(results: Results) -> Iterator[FoldRow]:
    """Sites have rows of their own where their scores mean nothing together."""
    if not (plan := results.study.cross_validation):
        return
    by_task = defaultdict(list)
    for stage in results.stages.values():
        if stage.study.split.fold and stage.status == "finished":
            by_task[stage.study.task].append(stage)
    for task, folds in by_task.items():
        is_trial, titles, catalogue = task != results.study.task, model_titles(folds[0]), folds[0].catalogue
        first = GENERATED if is_trial else OWN
        metrics = [*catalogue.headlines, *(["f1"] if task == "classification" else [])]
        for site in folds[0].sites if results.study.task == "generation" else [None]:
            for metric in metrics:
                values = {
                    model: _values(folds, model, site, metric) for model in (first, *titles) if "alone:" not in model
                }
                for model, found in ((model, found) for model, found in values.items() if found):
                    differences = [values[first][n] - found[n] for n in found if n in values[first] and model != first]
                    yield FoldRow(
                        title=catalogue[metric].title,
                        site=site,
                        model=model,
                        model_title=titles[model],
                        spread=spread_of(list(found.values())),
                        difference=spread_of(differences).mean if differences else None,
                        p_value=paired_p_value(differences, folds=plan.folds),
                    )


def _values(folds: list[Results], model: str, site: str | None, metric: str) -> dict[int, float]:
    def scores(fold: Results) -> Scores:
        if site is None:
            return fold.overall(model)
        return fold.sites[site].scores_of(model, site) if site in fold.sites else {}

    return {number: found[metric].value for number, fold in enumerate(folds) if metric in (found := scores(fold))}
