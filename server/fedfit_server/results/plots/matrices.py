"""A coefficient matrix as a heat map, beside its singular values."""

import numpy as np

from fedfit_server.results.plots import style
from fedfit_server.results.plots.style import Spec, axis, escape, suffix
from fedfit_server.results.result import Result

MAX_BARS = 20

_BLUE_TO_RED = ["#2166ac", "#7fb2d8", "#f3f1ee", "#ee9d78", "#b2182b"]


def heat_maps(result: Result) -> Spec:
    """A row of two panels for each estimate, all on one colour scale centred at zero."""
    shown = style.coloured(result)
    down, across = ([escape(label) for label in labels] for labels in result.axes())
    matrix_study = result.plan.study.matrix
    layout: Spec = {}
    data, labels = [], []
    for index, (estimate, _, name) in enumerate(shown):
        matrix, left, right = estimate.coef.reshape(result.shape), 2 * index, 2 * index + 1
        cells = {"type": "heatmap", "x": across, "y": down, "z": matrix.tolist()}
        hover = "%{y}, %{x}: %{z:.4g}<extra></extra>"
        data.append(style.on(left) | cells | {"coloraxis": "coloraxis", "hovertemplate": hover})
        values = np.linalg.svdvals(matrix)[:MAX_BARS].tolist()
        bars = {"type": "bar", "x": list(range(1, len(values) + 1)), "y": values, "hoverinfo": "y"}
        data.append(style.on(right) | bars | {"marker": {"color": style.COLORS[0]}})

        top, gap = 1 - index / len(shown), 0.24 * (index < len(shown) - 1)
        band = [max(top - (1 - gap) / len(shown), 0), top]
        labelled = {"type": "category", "showgrid": False}
        rows = escape(matrix_study.rows) if matrix_study else ""
        layout |= _panel(left, [0, 0.56], band, axis(**labelled), axis(rows, **labelled))
        layout[f"yaxis{suffix(left)}"]["autorange"] = "reversed"
        rank = axis(f"(rank {result.rank(estimate)})", tickangle=0, **labelled)
        layout |= _panel(right, [0.74, 1], band, rank, axis(side="right", rangemode="tozero"))
        labels += [style.heading(name or "Coefficients", left)]
        labels += [style.heading("Singular values", right) | {"x": 1, "xanchor": "right"}]
    reach = max(float(np.abs(estimate.coef).max()) for estimate, *_ in shown) or 1
    colors = {
        "colorscale": [[step / 4, color] for step, color in enumerate(_BLUE_TO_RED)],
        "cmin": -reach,
        "cmax": reach,
        "colorbar": {"x": 0.57, "xpad": 2, "ypad": 0, "thickness": 10, "outlinewidth": 0},
    }
    return style.figure(data, 40 + 400 * len(shown), coloraxis=colors, annotations=labels, **layout)


def _panel(panel: int, across: list[float], down: list[float], x: Spec, y: Spec) -> Spec:
    n = suffix(panel)
    return {
        f"xaxis{n}": x | {"domain": across, "anchor": f"y{n}"},
        f"yaxis{n}": y | {"domain": down, "anchor": f"x{n}"},
    }
