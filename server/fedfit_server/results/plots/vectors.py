"""Coefficients with their intervals: side by side, and across quantiles."""

import math

import numpy as np

from fedfit_server.results.plots import style
from fedfit_server.results.plots.style import Spec, axis, escape
from fedfit_server.results.result import Result
from fedfit_server.results.statistics import Coefficient, coefficients

MAX_TERMS = 40
MAX_PANELS = 12


def forest(result: Result) -> Spec:
    """Without the intercept, which would dwarf the slopes."""
    shown, data = style.coloured(result), []
    slopes, caption = _leading(result, MAX_TERMS)
    for index, (estimate, color, name) in enumerate(shown):
        table = coefficients(result, estimate)
        rows = [table[position] for position in slopes or [0]]
        offset = 0.7 * (index - (len(shown) - 1) / 2) / len(shown)
        reach = [None if row.upper is None else row.upper - _center(row) for row in rows]
        points = {
            "mode": "markers",
            "x": [_center(row) for row in rows],
            "y": [position + offset for position in range(len(rows))],
            "error_x": {"array": reach, "width": 0, "color": color},
            "hovertext": [_hover(row) for row in rows],
            "hoverinfo": "text",
        }
        data.append(style.series(color, name) | points)
    names = {"tickvals": list(range(len(rows))), "ticktext": [escape(row.term) for row in rows]}
    return style.figure(
        data,
        110 + len(rows) * (22 + 8 * len(shown)),
        xaxis=axis(caption, rangemode="tozero"),
        yaxis=axis(range=[len(rows) - 0.5, -0.5], zeroline=False, **names),
    )


def across_quantiles(result: Result) -> Spec:
    """A panel for each coefficient."""
    estimates = style.ascending(result)
    quantiles = [estimate.quantile for estimate in estimates]
    tables = [coefficients(result, estimate) for estimate in estimates]
    slopes, caption = _leading(result, MAX_PANELS - 1)
    positions = [0] * result.plan.study.fit_intercept + slopes or [0]
    across = min(len(positions), 2 if len(positions) <= 4 else 3)
    down = math.ceil(len(positions) / across)
    ticks = {"tickvals": quantiles} if len(quantiles) <= 5 else {}
    data, layout, labels = [], {}, []
    for panel, position in enumerate(positions):
        rows = [table[position] for table in tables]
        line = {"x": quantiles, "y": list(map(_center, rows)), "hovertext": list(map(_hover, rows))}
        data.append(_band(quantiles, rows) | style.on(panel))
        data.append(style.series(style.COLORS[0]) | style.on(panel) | line | {"hoverinfo": "text"})
        title = "Quantile" * (panel >= len(positions) - across)
        layout[f"xaxis{style.suffix(panel)}"] = axis(title, showgrid=False, **ticks)
        layout[f"yaxis{style.suffix(panel)}"] = axis(nticks=5)
        labels.append(style.heading(escape(rows[0].term, 26), panel))
    footer = {"xref": "paper", "yref": "paper", "x": 0.5, "y": 0, "yshift": -70, "showarrow": False}
    labels.append({"text": caption, **footer})
    grid = {"rows": down, "columns": across, "pattern": "independent", "xgap": 0.22, "ygap": 0.38}
    margin = {"l": 16, "r": 16, "t": 40, "b": 76}
    return style.figure(
        data, 80 + 190 * down, grid=grid, annotations=labels, margin=margin, **layout
    )


def _band(quantiles: list[float | None], rows: list[Coefficient]) -> Spec:
    known = [(q, row) for q, row in zip(quantiles, rows, strict=True) if row.lower is not None]
    outline = [(q, row.lower) for q, row in known] + [(q, row.upper) for q, row in known[::-1]]
    return {
        "type": "scatter",
        "x": [x for x, _ in outline],
        "y": [y for _, y in outline],
        "mode": "none",
        "fill": "toself",
        "fillcolor": "rgba(59,130,214,0.18)",
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _leading(result: Result, most: int) -> tuple[list[int], str]:
    """Where the largest non-zero slopes stand in the coefficient table, and a caption."""
    size = np.abs([estimate.coef for estimate in result.estimates]).max(axis=0)
    used = int(np.count_nonzero(size))
    largest = np.argsort(-size, kind="stable")[: min(used, most)]
    caption = "Estimate"
    if inferences := [estimate.inference for estimate in result.estimates if estimate.inference]:
        caption = "Refit, conditional on the selection," if inferences[0].conditional else caption
        caption += " with 95% interval"
    caption += f" (largest {most} of {used:,})" * (used > most)
    return sorted((largest + result.plan.study.fit_intercept).tolist()), caption


def _center(row: Coefficient) -> float:
    """The value that the interval belongs to."""
    return row.estimate if row.refit is None else row.refit


def _hover(row: Coefficient) -> str:
    interval = "" if row.lower is None else f" ({row.lower:.4g} to {row.upper:.4g})"
    return f"{escape(row.term)}: {_center(row):.4g}{interval}"
