"""ROC, calibration, FROC and precision-recall curves, with their 95% bands."""

from collections import defaultdict
from typing import Any

import matplotlib
import numpy as np

from fedscan.metrics.summable import Curve, Summary
from fedscan.report.plots import TITLE, as_svg, figure_of

_PANELS: dict[str, tuple[str, dict[str, Any]]] = {
    "roc": ("ROC", {"xlabel": "False positive rate", "ylabel": "Sensitivity", "xlim": (0, 1)}),
    "calibration": ("Calibration", {"xlabel": "Predicted probability", "ylabel": "Observed share", "xlim": (0, 1)}),
    "froc": ("FROC", {"xlabel": "False boxes in an image", "ylabel": "Lesions found", "xscale": "log"}),
    "precision-recall": ("Precision and recall", {"xlabel": "Lesions found", "ylabel": "Boxes right", "xlim": (0, 1)}),
}


def score_curves(summary: Summary) -> bytes | None:
    panels: dict[str, dict[str, Curve]] = defaultdict(dict)
    for name, curve in summary.curves.items():
        kind, _, title = name.partition("/")
        panels[kind][title] = curve
    if not panels:
        return None
    figure, all_axes = figure_of(len(panels), height=4.6)
    titles = list(dict.fromkeys(title for curves in panels.values() for title in curves))
    for axes, (kind, curves) in zip(all_axes, panels.items(), strict=True):
        for title, curve in curves.items():
            colour = matplotlib.colormaps["tab10"](titles.index(title) % 10)
            if kind == "calibration":
                arms = np.abs(np.subtract([curve.low, curve.high], curve.y))
                axes.errorbar(curve.x, curve.y, arms, fmt="o-", color=colour, capsize=2)
            else:
                axes.plot(curve.x, curve.y, color=colour, label=title.lstrip("_").replace("$", r"\$"))
                axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.12, linewidth=0)
        if kind in ("roc", "calibration"):
            axes.plot((0, 1), (0, 1), color="#8a94a0", linestyle="--", linewidth=1)
        axes.set_title(
            _PANELS[kind][0] + f", {next(iter(curves))}" * (kind == "calibration"), parse_math=False, **TITLE
        )
        axes.set(ylim=(0, 1.01), **_PANELS[kind][1])
        if kind == "froc":
            axes.set_xticks([1 / 32, 1 / 8, 1 / 2, 1, 2, 4], ["1/32", "1/8", "1/2", "1", "2", "4"])
            axes.minorticks_off()
    return as_svg(figure, columns=4)
