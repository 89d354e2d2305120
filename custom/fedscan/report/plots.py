"""The report's charts, as SVG."""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedscan.artifacts.results import Results
from fedscan.artifacts.summary import DatasetSummary

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe and Ito's.
_OVERALL = "mean of the sites"
TITLE: dict[str, Any] = {"loc": "left", "fontsize": 11}


def learning_curves(results: Results) -> bytes:
    catalogue = results.catalogue
    validation = {
        e.round: e.validation | {_OVERALL: catalogue.across_sites(e.validation.values())} for e in results.rounds
    }
    panels = {"Training loss": {entry.round: entry.loss for entry in results.rounds}}
    for name in (name for name, metric in catalogue.items() if metric.selection_weight):
        values = {n: {site: s[name].value for site, s in sites.items() if name in s} for n, sites in validation.items()}
        panels[f"{catalogue[name].title}, validation"] = values
    panels = {title: values for title, values in panels.items() if any(values.values())} or panels
    figure, all_axes = figure_of(len(panels))
    for axes, (title, values) in zip(all_axes, panels.items(), strict=True):
        _draw_curves(axes, title, values, results)
    return as_svg(figure)


def site_profiles(results: Results) -> bytes | None:
    described = {name: site.data for name, site in results.sites.items() if site.data.intensities}
    if not described:
        return None
    has_sizes = all(data.widths for data in described.values())  # Volumes' are in the table.
    figure, (labels, *sizes, intensities) = figure_of(2 + has_sizes)
    by_site = {site: _label_shares(data, results) for site, data in described.items()}
    names = sorted({label for shares in by_site.values() for label in shares})
    for index, (site, data) in enumerate(described.items()):
        style = _style(site, results)
        shares = [by_site[site].get(name, 0) for name in names]
        width = 0.8 / len(described)
        labels.bar(np.arange(len(names)) + (index + 0.5) * width - 0.4, shares, width, color=style["color"])
        for axes in sizes:
            across, down = ([[middle - low], [high - middle]] for low, middle, high in (data.widths, data.heights))
            axes.errorbar(data.widths[1], data.heights[1], xerr=across, yerr=down, fmt="o", color=style["color"])
        intensities.plot(np.linspace(0, 1, len(data.intensities)), data.intensities, **style)
    labels.set_xticks(
        range(len(names)), [textwrap.shorten(name, 24, placeholder="…") for name in names], parse_math=False
    )
    labels.tick_params(axis="x", labelrotation=20 * (len(names) > 4))
    labels.set_title("Labels, share of cases", **TITLE)
    for axes in sizes:
        axes.set(
            xlabel="Width", ylabel="Height", xlim=(0, axes.get_xlim()[1] * 1.1), ylim=(0, axes.get_ylim()[1] * 1.1)
        )
        axes.set_title("Size, median and middle 80%", **TITLE)
    intensities.set(xticks=[0, 1], xticklabels=["black", "white"], ylim=(0, None))
    intensities.set_title("Intensity, share of pixels", **TITLE)
    return as_svg(figure)


def _label_shares(data: DatasetSummary, results: Results) -> dict[str, float]:
    """Of the cases' labels or, where masks have classes, of those."""
    if data.fingerprint.structures and not results.target.takes_any_mark:
        return {name: item.cases / data.cases["train"] for name, item in data.fingerprint.structures.items()}
    return {label: count / sum(data.cases.values()) for label, count in data.labels.items()}


def figure_of(panels: int, height: float = 3.3) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, height))
    figure.subplots_adjust(left=0.06, right=0.99, top=0.9, bottom=0.25, wspace=0.24)
    all_axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in all_axes:
        axes.grid(axis="y", color="#e6e9ed")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def as_svg(figure: Figure, columns: int = 8) -> bytes:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    figure.legend(
        handles=[line for name, line in lines.items() if name[0] != "_"],
        loc="lower center",
        ncols=columns,
        frameon=False,
    )
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()


def _style(site: str, results: Results) -> dict[str, Any]:
    if site == _OVERALL:
        return {"color": "#1c2530", "label": site, "linewidth": 2}
    if len(results.sites) > len(_COLOURS):
        return {"color": "#9db7cc", "label": "each site", "linewidth": 1}
    return {"color": _COLOURS[list(results.sites).index(site)], "label": site, "linewidth": 1.2}


def _draw_curves(axes: Axes, title: str, values: dict[int, dict[str, float]], results: Results) -> None:
    for site in [*results.sites, _OVERALL]:
        if any(site in by_site for by_site in values.values()):
            series = [by_site.get(site, np.nan) for by_site in values.values()]  # An absence leaves a gap.
            axes.plot(list(values), series, ".-", **_style(site, results))
    if results.best_round:
        axes.axvline(results.best_round, color="#8a94a0", linestyle="--", linewidth=1, label="kept round")
    if results.study.pruning:
        axes.axvline(results.study.last_dense_round + 0.5, color="#d55e00", linestyle=":", label="pruning")
    axes.set_title(title, **TITLE)
    axes.set(xlabel="Round", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
