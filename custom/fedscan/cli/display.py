"""What the commands show."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from fedscan.api.checking import Check
from fedscan.api.using import Evaluation
from fedscan.artifacts.results import OWN, Results
from fedscan.data.case import SPLITS, DataIssue
from fedscan.data.label_maps import BINARY_VALUES
from fedscan.metrics.catalogue import Catalogue
from fedscan.metrics.estimates import Estimate, Scores
from fedscan.report.folds import fold_rows
from fedscan.report.plan import plan_rows
from fedscan.report.verdict import headline, warnings

# Without markup, a file named [red] is just a file.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

_LINES_OF_EXAMPLES, _MOST_CLASS_COLUMNS = 16, 2
_REGION_WARNING = "Scored in regions cut with the true mask, so not comparable with whole-image scores."


@contextmanager
def counting(title: str) -> Iterator[Callable[..., None]]:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total, title=title: bar.update(task, completed=done, total=total, description=title)


@contextmanager
def training() -> Iterator[Callable[[Results], None]]:
    """A line for each site and each round, above a progress bar."""
    said: set[str] = set()

    def on_progress(results: Results) -> None:
        name, stage = list({"": results, **results.stages}.items())[-1]
        advance(
            len(stage.rounds), stage.study.rounds, f"{'Testing' if stage.best_round else 'Training'} {name}".strip()
        )
        for line in _news(results):
            if line not in said:
                said.add(line)
                console.print(line)

    with counting("Starting the sites") as advance:
        try:
            yield on_progress
        except KeyboardInterrupt:
            console.print("Stopped. 'fedscan simulate' with --resume goes on from the last finished round.")
            raise


def outcome(results: Results, run: Path) -> None:
    if results.preflight:
        console.print(f"Report: {run / 'report.html'}")
        return
    columns = {"All sites": results.overall(OWN)} | {name: s.models.get(OWN, {}) for name, s in results.sites.items()}
    catalogue = results.catalogue
    deciding = [name for name in catalogue.headlines if name in columns["All sites"]]
    if 1 < len(results.target.numbers) <= _MOST_CLASS_COLUMNS:
        deciding += [f"dice:{name}" for name in results.target.classes]
    table = _table(f"Test, round {results.best_round}", *(catalogue[name].title for name in deciding))
    for title, scores in columns.items():
        table.add_row(title, *(_figure(scores.get(name)) for name in deciding))
    console.print(table)
    if results.study.uses_true_regions:
        console.print(_REGION_WARNING)
    if results.study.baselines or results.study.task == "generation":
        console.print(headline(results))
    for warning in warnings(results):
        console.print(warning)
    for row in (
        row for row in fold_rows(results) if row.model == OWN and row.site is None and row.spread.deviation is not None
    ):
        console.print(f"Over {row.spread.folds} folds: {row.title} {row.spread.mean:.3f} ± {row.spread.deviation:.3f}")
    console.print(f"Model:  {run / 'model'}\nReport: {run / 'report.html'}")


def dataset(checked: Check) -> None:
    summary = checked.summary()
    patients = f"{summary['patients']} patients" if summary["patients"] else "no patient ids"
    patients += " (assumed, for want of ids)" * any(case.patient_assumed for case in checked.cases)
    console.print(f"Layout: {checked.layout}")
    counts = {"image": summary["usable"] - summary["volumes"], "volume": summary["volumes"]}
    usable = " and ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in counts.items() if n) or "0 images"
    channels = f" of {checked.channels} channels" if checked.channels > 1 else ""
    console.print(f"Usable: {usable}{channels}, {summary['with_masks']} with masks. Left out: {summary['left_out']}.")
    if not checked.structures.keys() <= BINARY_VALUES:
        console.print(f"In the masks: {', '.join(f'{name} ({count})' for name, count in checked.structures.items())}.")
    console.print(f"Groups: {summary['groups']}, from {patients} and {checked.near_duplicates} near-duplicates.")
    table = _table("Label", *SPLITS, "all")
    for label, count in summary["labels"].items():
        table.add_row(label or "(none)", *(str(summary["splits"][split][label]) for split in SPLITS), str(count))
    console.print(table)
    findings(checked.findings)
    for question in checked.questions:
        detail = f" ({question.detail})" if question.detail else ""
        console.print(f"\nOpen question: {question.cause}{detail}.\n  See {question.file}")
        console.print(f"  Answer it in {checked.answers_file}, or under the dataset in a site file:")
        console.print(f"\n    {question.answer}\n\n  {question.fix}")


def evaluation(result: Evaluation) -> None:
    table = _table("Score", "Value (95% interval)", "Cases")
    for name in (name for name in result.catalogue if name in result.scores):
        table.add_row(result.catalogue[name].title, _figure(result.scores[name]), str(result.scores[name].cases))
    console.print(table)
    if result.in_true_regions:
        console.print(_REGION_WARNING)
    console.print(result.scope)
    findings(result.findings)


def findings(found: Sequence[DataIssue]) -> None:
    kinds = defaultdict(list)
    for issue in found:
        kinds[issue.left_out, issue.cause, issue.fix].append(issue)
    examples = max(2, _LINES_OF_EXAMPLES // max(1, len(kinds)))
    for (left_out, cause, fix), same in sorted(kinds.items(), key=lambda kind: not kind[0][0]):
        console.print(f"{len(same)} {'left out' if left_out else 'to note'}: {cause}. {fix}")
        for issue in same[:examples]:
            console.print(f"  {issue.file}{f' ({issue.detail})' if issue.detail else ''}")
        if len(same) > examples:
            console.print(f"  and {len(same) - examples} more, which --json lists")


def _news(results: Results) -> Iterator[str]:
    for name, site in results.sites.items():
        cases = ", ".join(f"{count} {split}" for split, count in site.data.cases.items())
        left_out = "".join(f"; {count} left out ({cause})" for cause, count in site.data.left_out.items())
        yield f"{name}: {cases}{left_out}{left_out and f', named in sites/{name}/findings.csv'}"
    yield from (f"{name} is not taking part: {reason}" for name, reason in results.absent.items())
    yield from (f"Plan, {title.lower()}: {text}" for title, text in plan_rows(results).items())
    yield from _rounds(results)
    for name, stage in results.stages.items():
        yield from (f"{name}: {line}" for line in _rounds(stage))


def _rounds(results: Results) -> Iterator[str]:
    for entry in results.rounds:
        yield from (f"Round {entry.round} went without {site}: {reason}" for site, reason in entry.absent.items())
        if entry.validation:
            scores = _deciding(results.catalogue, results.catalogue.across_sites(entry.validation.values()))
            yield f"Round {entry.round}/{results.study.rounds} took {entry.seconds:.1f} s.{scores}"
    if results.best_round:
        yield f"Testing round {results.best_round}{', then training the baselines' * results.study.baselines}."


def _deciding(catalogue: Catalogue, scores: Scores) -> str:
    figures = [
        f"{catalogue[name].title} {e.value:.3f}" for name, e in scores.items() if catalogue[name].selection_weight
    ]
    return f" Validation: {'; '.join(figures)}" if figures else ""


def _figure(estimate: Estimate | None) -> str:
    if estimate is None:
        return "–"
    return f"{estimate.value:.3f}" + (
        f" ({estimate.low:.3f} to {estimate.high:.3f})" if estimate.low is not None else ""
    )


def _table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD)
