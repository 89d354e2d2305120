"""The report's charts, as SVG."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedscan.artifacts.results import Results
from fedscan.metrics.catalogue import METRICS, across_sites

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe and Ito's.
_OVERALL = "all sites"


def learning_curves(results: Results) -> bytes:
    validation = {e.round: e.validation | {_OVERALL: across_sites(e.validation.values())} for e in results.rounds}
    panels = {"Training loss": {entry.round: entry.loss for entry in results.rounds}}
    for name in (name for name, metric in METRICS.items() if metric.merit):
        values = {n: {site: s[name].value for site, s in sites.items() if name in s} for n, sites in validation.items()}
        if any(values.values()):
            panels[f"{METRICS[name].title}, validation"] = values
    figure = Figure(figsize=(11, 3.3))
    figure.subplots_adjust(left=0.05, right=0.99, top=0.9, bottom=0.25, wspace=0.2)
    lines = {}
    for axes, (title, values) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        _draw(axes, title, values, results)
        lines |= {line.get_label(): line for line in axes.lines if not str(line.get_label()).startswith("_")}
    figure.legend(handles=list(lines.values()), loc="lower center", ncols=8, frameon=False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()


def _draw(axes: Axes, title: str, values: dict[int, dict[str, float]], results: Results) -> None:
    is_crowded = len(results.sites) > len(_COLOURS)
    for index, site in enumerate([*results.sites, _OVERALL]):
        if any(site in by_site for by_site in values.values()):
            colour = "#1c2530" if site == _OVERALL else "#9db7cc" if is_crowded else _COLOURS[index]
            label = "each site" if is_crowded and site != _OVERALL else site
            series = [by_site.get(site, float("nan")) for by_site in values.values()]  # An absence leaves a gap.
            axes.plot(list(values), series, ".-", color=colour, label=label, linewidth=2 if site == _OVERALL else 1.2)
    if results.best_round:
        axes.axvline(results.best_round, color="#8a94a0", linestyle="--", linewidth=1, label="kept round")
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel("Round")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#e6e9ed")
    axes.spines[["top", "right"]].set_visible(False)
