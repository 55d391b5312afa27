"""Plotly figures, as plain JSON-ready dicts for the notebook, the report and the dashboard.

Backgrounds are clear and colours are mid-tones, so one figure suits light and dark pages.
Plotly reads text as HTML, so users' text goes through `_text`, and never into a template.
"""

import html
import math
import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fedfit_server.results.result import Estimate, Result
from fedfit_server.results.statistics import INTERCEPT, Coefficient, coefficients
from fedfit_server.rounds import Round

Spec: TypeAlias = dict[str, Any]

TITLES = {
    "coefficients": "Coefficients",
    "quantiles": "Coefficients across quantiles",
    "matrix": "Coefficient matrix",
    "tuning": "Cross-validation",
    "convergence": "Convergence",
}
CONFIG = {"displayModeBar": False, "responsive": True}

MAX_TERMS = 40
MAX_PANELS = 12
MAX_SERIES = 6

_COLORS = ["#3b82d6", "#e08a1e", "#2ba58b", "#c560a8", "#8b7be0", "#d9604c"]
_INK, _GRID, _RULE = "#77808c", "rgba(128,136,148,0.18)", "rgba(128,136,148,0.65)"
_BAND, _CLEAR, _RED = "rgba(59,130,214,0.18)", "rgba(0,0,0,0)", "#d9453d"
_DIVERGING = [
    [0, "#2166ac"],
    [0.25, "#7fb2d8"],
    [0.5, "#f3f1ee"],
    [0.75, "#ee9d78"],
    [1, "#b2182b"],
]


def figures(result: Result) -> dict[str, Spec]:
    """Every plot that suits the result, by its name in TITLES."""
    specs = {}
    if len(result.shape) == 2:
        specs["matrix"] = _matrix(result)
    else:
        terms = {e.quantile: coefficients(result, e) for e in result.estimates}
        specs["coefficients"] = _forest(result, terms)
        if len(terms) > 1:
            specs["quantiles"] = _across_quantiles(terms)
    if any(estimate.tuning for estimate in result.estimates):
        specs["tuning"] = _tuning(result)
    if any(round.progress for round in result.rounds):
        specs["convergence"] = convergence(result.rounds)
    if not result.converged:
        for spec in specs.values():
            warning = {"text": "<b>Not converged</b>", "font": {"color": _RED, "size": 14}}
            spec["layout"]["title"] = warning | {
                "x": 0.5,
                "y": 1,
                "yanchor": "top",
                "pad": {"t": 6},
            }
            spec["layout"]["margin"]["t"] += 24
    return specs


def _text(text: str, width: int = 36) -> str:
    """Escaped, and broken into lines where a long name would squeeze the plot."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(text, width))


def _axis(title: str = "", **settings: Any) -> Spec:
    return {
        "title": {"text": title, "standoff": 8, "font": {"size": 12}},
        "gridcolor": _GRID,
        "zerolinecolor": _RULE,
        "automargin": True,
        "exponentformat": "power",
        **settings,
    }


def _figure(data: list[Spec], height: int, **layout: Any) -> Spec:
    return {
        "data": data,
        "layout": {
            "height": height,
            "margin": {"l": 16, "r": 16, "t": 28, "b": 16},
            "paper_bgcolor": _CLEAR,
            "plot_bgcolor": _CLEAR,
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": _INK},
            "showlegend": any(trace.get("showlegend") for trace in data),
            "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
            "hovermode": "closest",
            **layout,
        },
    }


def _series(index: int, quantile: float | None, several: bool) -> Spec:
    """What the traces of one estimate share."""
    color = _COLORS[index % len(_COLORS)]
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": f"quantile {quantile}" if several else "",
        "legendgroup": str(index),
        "showlegend": several,
        "line": {"color": color, "width": 2},
        "marker": {"color": color, "size": 6},
    }


def _shown(result: Result) -> list[Estimate]:
    """At most MAX_SERIES estimates, spread evenly over the quantiles."""
    ordered = sorted(result.estimates, key=lambda estimate: estimate.quantile or 0)
    picks = np.linspace(0, len(ordered) - 1, min(len(ordered), MAX_SERIES))
    return [ordered[round(pick)] for pick in picks]


def _center(row: Coefficient) -> float:
    """The value that the interval belongs to."""
    return row.estimate if row.refit is None else row.refit


def _leading(terms: dict[float | None, list[Coefficient]], most: int) -> tuple[list[int], str]:
    """The positions of the largest non-zero slopes, in order, and a caption on what is shown."""
    tables = list(terms.values())
    size = np.max([[abs(row.estimate) * (row.term != INTERCEPT) for row in t] for t in tables], 0)
    used = np.count_nonzero(size)
    rows = [row for table in tables for row in table]
    caption = "Estimate"
    if any(row.refit is not None for row in rows):
        caption = "Refit, conditional on the selection,"
    caption += " with 95% interval" * any(row.lower is not None for row in rows)
    caption += f" (largest {most} of {used:,})" if used > most else ""
    return sorted(np.argsort(-size, kind="stable")[: min(used, most)].tolist()), caption


def _forest(result: Result, terms: dict[float | None, list[Coefficient]]) -> Spec:
    picked, caption = _leading(terms, MAX_TERMS)
    picked, shown, data = picked or [0], _shown(result), []
    for index, estimate in enumerate(shown):
        rows = [terms[estimate.quantile][i] for i in picked]
        offset = 0.7 * (index - (len(shown) - 1) / 2) / len(shown)
        trace = _series(index, estimate.quantile, len(shown) > 1)
        trace["marker"]["size"] = 8
        reach = [None if row.upper is None else row.upper - _center(row) for row in rows]
        data.append(
            trace
            | {
                "mode": "markers",
                "x": [_center(row) for row in rows],
                "y": [position + offset for position in range(len(rows))],
                "error_x": {"array": reach, "width": 0, "color": trace["line"]["color"]},
                "hovertext": [_hover(row) for row in rows],
                "hoverinfo": "text+name",
            }
        )
    names = {"tickvals": list(range(len(rows))), "ticktext": [_text(row.term) for row in rows]}
    return _figure(
        data,
        90 + len(rows) * (22 + 9 * len(shown)),
        xaxis=_axis(caption, rangemode="tozero"),
        yaxis=_axis(range=[len(rows) - 0.5, -0.5], zeroline=False, ticklabelstandoff=8, **names),
    )


def _hover(row: Coefficient) -> str:
    interval = "" if row.lower is None else f" ({row.lower:.4g} to {row.upper:.4g})"
    return f"{_text(row.term)}: {_center(row):.4g}{interval}"


def _across_quantiles(terms: dict[float | None, list[Coefficient]]) -> Spec:
    intercept = [0] if next(iter(terms.values()))[0].term == INTERCEPT else []
    picked, caption = _leading(terms, MAX_PANELS - len(intercept))
    picked = intercept + picked or [0]
    quantiles = sorted(terms, key=lambda quantile: quantile or 0)
    across = min(len(picked), 2 if len(picked) <= 4 else 3)
    down = math.ceil(len(picked) / across)
    data, layout, labels = [], {}, []
    for panel, position in enumerate(picked):
        rows, n = [terms[quantile][position] for quantile in quantiles], _suffix(panel)
        at = {"type": "scatter", "xaxis": f"x{n}", "yaxis": f"y{n}"}
        known = [(q, row) for q, row in zip(quantiles, rows, strict=True) if row.lower is not None]
        outline = [(q, r.lower) for q, r in known] + [(q, r.upper) for q, r in reversed(known)]
        band = {"mode": "none", "fill": "toself", "fillcolor": _BAND, "hoverinfo": "skip"}
        data.append(at | band | {"x": [x for x, _ in outline], "y": [y for _, y in outline]})
        line = {"x": quantiles, "y": [_center(row) for row in rows], "hoverinfo": "x+text"}
        data.append(_series(0, None, False) | at | line | {"hovertext": list(map(_hover, rows))})
        layout[f"xaxis{n}"] = _axis("Quantile" * (panel >= len(picked) - across), showgrid=False)
        layout[f"yaxis{n}"] = _axis(nticks=5)
        labels.append(_heading(_text(rows[0].term, 28), n))
    grid = {"rows": down, "columns": across, "pattern": "independent", "xgap": 0.2, "ygap": 0.36}
    footer = {"text": caption, "xref": "paper", "yref": "paper", "x": 0.5, "y": 0, "yshift": -66}
    labels.append(footer | {"showarrow": False})
    spec = _figure(data, 70 + 190 * down, grid=grid, annotations=labels, **layout)
    spec["layout"]["margin"]["b"] = 72
    return spec


def _suffix(panel: int) -> str:
    """Plotly numbers its axes x, x2, x3..."""
    return str(panel + 1) if panel else ""


def _heading(text: str, suffix: str) -> Spec:
    place = {"xref": f"x{suffix} domain", "yref": f"y{suffix} domain", "x": 0, "y": 1}
    anchors = {"xanchor": "left", "yanchor": "bottom", "align": "left", "showarrow": False}
    return {"text": f"<b>{text}</b>", **place, **anchors}


def _matrix(result: Result) -> Spec:
    """A row of two panels for each estimate: the heat map, and its singular values."""
    shown, (down, across) = _shown(result), result.axes()
    reach = max(float(np.abs(estimate.coef).max()) for estimate in shown) or 1
    data, layout, labels = [], {}, []
    for index, estimate in enumerate(shown):
        matrix, rank = estimate.coef.reshape(result.shape), result.rank(estimate)
        left, right = _suffix(2 * index), _suffix(2 * index + 1)
        band = [1 - (index + 1 - 0.16 * (len(shown) > 1)) / len(shown), 1 - index / len(shown)]
        heat = {"z": matrix.tolist(), "x": list(map(_text, across)), "y": list(map(_text, down))}
        heat["hovertemplate"] = "%{y}, %{x}: %{z:.4g}<extra></extra>"  # type: ignore[assignment]
        at = {"xaxis": f"x{left}", "yaxis": f"y{left}", "coloraxis": "coloraxis"}
        data.append({"type": "heatmap", **heat, **at})
        values = np.linalg.svdvals(matrix)[:20].round(15).tolist()
        bars = {"x": list(range(1, len(values) + 1)), "y": values, "marker": {"color": _COLORS[0]}}
        at = {"xaxis": f"x{right}", "yaxis": f"y{right}", "hoverinfo": "y"}
        data.append({"type": "bar", **bars, **at})
        cells = {"type": "category", "showgrid": False, "ticks": "", "ticklabelstandoff": 4}
        layout[f"xaxis{left}"] = _axis(domain=[0, 0.56], anchor=f"y{left}", **cells)
        layout[f"yaxis{left}"] = _axis(
            domain=band, anchor=f"x{left}", autorange="reversed", **cells
        )
        layout[f"xaxis{right}"] = _axis(domain=[0.74, 1], anchor=f"y{right}", type="category")
        layout[f"yaxis{right}"] = _axis(domain=band, anchor=f"x{right}", side="right")
        name = "Coefficients" if len(shown) == 1 else f"Quantile {estimate.quantile}"
        labels += [_heading(name, left), _heading(f"Singular values (rank {rank})", right)]
    bar = {
        "x": 0.57,
        "xpad": 4,
        "ypad": 0,
        "thickness": 10,
        "outlinewidth": 0,
        "tickformat": ".2~g",
    }
    colors = {"colorscale": _DIVERGING, "cmin": -reach, "cmax": reach, "colorbar": bar}
    return _figure(data, 40 + 400 * len(shown), coloraxis=colors, annotations=labels, **layout)


def _tuning(result: Result) -> Spec:
    data, shapes, shown = [], [], _shown(result)
    for index, estimate in enumerate(shown):
        if tuning := estimate.tuning:
            trace = _series(index, estimate.quantile, len(shown) > 1)
            color = trace["line"]["color"]
            bars = {"array": tuning.errors.tolist(), "width": 0, "thickness": 1, "color": color}
            curve = {"x": tuning.alphas.tolist(), "y": tuning.losses.tolist(), "error_y": bars}
            data.append(trace | curve)
            chosen = {"x0": estimate.alpha, "x1": estimate.alpha, "y0": 0, "y1": 1, "yref": "paper"}
            shapes.append({"type": "line", "line": {"color": color, "dash": "dot"}, **chosen})
    return _figure(
        data,
        320,
        shapes=shapes,
        xaxis=_axis("alpha (dotted: the one chosen)", type="log", dtick=1),
        yaxis=_axis("Loss above the lowest ± standard error"),
    )


def convergence(rounds: Sequence[Round]) -> Spec:
    """Also for a run that is still going. A method that knows no gap shows its steps."""
    points = [(round.number, progress) for round in rounds for progress in round.progress]
    quantiles = list(dict.fromkeys(progress.quantile for _, progress in points))
    distance = "gap" if any(progress.gap for _, progress in points) else "step"
    headings = {
        "objective": "Objective",
        distance: "Optimality gap" if distance == "gap" else "Step size",
        "size": "Rank, or columns in use",
    }
    data, layout, labels = [], {}, []
    ticks = max(math.ceil(len(rounds) / 12), 1)
    for panel, (field, heading) in enumerate(headings.items()):
        n = _suffix(panel)
        for index, quantile in enumerate(quantiles):
            own = [(number, p) for number, p in points if p.quantile == quantile]
            trace = _series(index, quantile, len(quantiles) > 1)
            trace["showlegend"] &= panel == 0 and len(quantiles) <= MAX_SERIES
            curve = {"x": [number for number, _ in own], "y": [getattr(p, field) for _, p in own]}
            data.append(trace | curve | {"yaxis": f"y{n}"})
        layout[f"yaxis{n}"] = _axis(nticks=4, zeroline=False)
        labels.append(_heading(heading, n) | {"xref": "x domain"})
    layout["yaxis2"] |= {"type": "log", "nticks": 5, "minorloglabels": "none"}
    layout["yaxis3"] |= {"rangemode": "tozero", "tickformat": ",d"}
    grid = {"rows": 3, "columns": 1, "pattern": "coupled", "ygap": 0.28}
    rounds_axis = _axis("Round", showgrid=False, zeroline=False, dtick=ticks)
    return _figure(data, 440, grid=grid, annotations=labels, xaxis=rounds_axis, **layout)
