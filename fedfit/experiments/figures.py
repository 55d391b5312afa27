"""Line charts of the simulations' records: a column of panels for each kind of noise."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

_LABELS = {"error": "l2 error", "f1": "F1", "N": "rows in all, N", "n": "rows at a site, n"}
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ["#0072B2", "#56B4E9", "#009E73", "#E69F00", "#999999", "#D55E00"]


def draw(records: pd.DataFrame, x: str, measures: list[str], title: str, path: Path) -> None:
    """A row of panels for each measure's mean over the repetitions."""
    noises = records["noise"].unique()
    figure = Figure((max(1.9 * len(noises), 9), 5.2), layout="constrained")
    grid = figure.subplots(len(measures), len(noises), sharex=True, sharey="row", squeeze=False)
    for panels, measure in zip(grid, measures, strict=True):
        panels[0].set_ylabel(_LABELS.get(measure, measure))
        for panel, noise in zip(panels, noises, strict=True):
            by_estimator = records[records["noise"] == noise].groupby("estimator", sort=False)
            for (name, rows), colour, marker in zip(by_estimator, _COLOURS, "osv^xD", strict=False):
                means = rows.groupby(x)[measure].mean()
                panel.plot(means, color=colour, marker=marker, ms=3.5, lw=1.2, label=name)
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
        if measure == "error":
            panels[0].set_yscale("log")
            panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            panels[0].yaxis.set_major_formatter("{x:g}")
            panels[0].yaxis.set_minor_formatter(NullFormatter())
        else:
            panels[0].set_ylim(0, 1.1 * panels[0].get_ylim()[1])
    for panel, noise in zip(grid[0], noises, strict=True):
        panel.set_title(noise.replace(", ", ",\n"), fontsize=10)
    if x == "round":
        grid[0, 0].xaxis.set_major_locator(MaxNLocator(3, integer=True))
    else:
        ticks = sorted(records[x].unique())
        grid[0, 0].set_xscale("log")
        grid[0, 0].set_xticks(ticks, [f"{t / 1000:g}k" if t >= 1000 else t for t in ticks])
        grid[0, 0].set_xticks([], minor=True)
    for panel in grid[-1]:
        panel.set_xlabel(_LABELS.get(x, x))
    figure.suptitle(f"{title}; repetitions: {records['seed'].nunique()}")
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    figure.savefig(path, dpi=90)
