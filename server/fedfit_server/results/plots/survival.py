"""Survival curves as journals print them."""

import numpy as np

from fedfit_common.schema import Array
from fedfit_server.results.life_table import Curve
from fedfit_server.results.plots.style import COLORS, Spec, axis, escape, figure, heading, on

_MAX_POINTS = 2000
_MAX_MARKS = 200
_PLOT, _GAP, _LINE = 340, 90, 22
"""Heights in pixels."""


def kaplan_meier(curves: list[Curve], time: str, ticks: Array, test: str) -> Spec:
    """With intervals, marks for censoring, the log-rank test, and numbers at risk below."""
    data = list[Spec]()
    for index, curve in enumerate(curves):
        color = COLORS[index % len(COLORS)]
        dash = ("solid", "dash", "dot")[index // len(COLORS) % 3]
        data += _traces(curve, color, dash, named=len(curves) > 1)
        counts = [f"{count:,.0f}" for count in curve.at_risk(ticks)]
        places = {"x": ticks.tolist(), "y": [index] * len(ticks), "xaxis": "x", "yaxis": "y2"}
        text = {"mode": "text", "text": counts, "textfont": {"color": color}, "cliponaxis": False}
        data.append({"type": "scatter", **places, **text, "showlegend": False, "hoverinfo": "skip"})
    count, end = len(curves), max(float(curve.times[-1]) for curve in curves)
    height = _PLOT + _GAP + _LINE * count
    title = heading("Number at risk", 1) | {"xref": "x domain"}
    remark = heading("", 0) | {"text": escape(test, 80), "x": 1, "xanchor": "right"}
    groups = {"tickvals": [*range(count)], "ticktext": [escape(c.group) for c in curves]}
    return figure(
        data,
        height + 60,
        xaxis=axis(
            escape(time),
            showgrid=False,
            zeroline=False,
            tickvals=ticks.tolist(),
            range=[-0.03 * end, 1.02 * end],
        ),
        yaxis=axis("Survival probability", range=[0, 1.02], domain=[1 - _PLOT / height, 1]),
        yaxis2=axis(
            domain=[0, _LINE * count / height],
            range=[count - 0.5, -0.5],
            showgrid=False,
            zeroline=False,
            **groups,
        ),
        annotations=[title, remark],
    )


def _traces(curve: Curve, color: str, dash: str, named: bool) -> list[Spec]:
    times = np.append(0, curve.times)
    if len(times) > _MAX_POINTS:
        times = np.linspace(0, times[-1], _MAX_POINTS)
    survival, lower, upper = np.nan_to_num(curve.at(times)).round(5).tolist()
    name, shape = escape(curve.group), "linear" if curve.step else "hv"
    base = {"type": "scatter", "mode": "lines", "legendgroup": name, "showlegend": False, **on(0)}
    edge = base | {"x": times.tolist(), "line": {"width": 0, "shape": shape}, "hoverinfo": "skip"}
    shade = "rgba({},{},{},0.15)".format(*bytes.fromhex(color[1:]))
    line = {"color": color, "width": 2, "shape": shape, "dash": dash}
    traces = [
        edge | {"y": lower},
        edge | {"y": upper, "fill": "tonexty", "fillcolor": shade},
        base
        | {"x": times.tolist(), "y": survival, "line": line, "name": name, "showlegend": named},
    ]
    marks = curve.times[curve.censored > 0]
    if not curve.step and len(marks) <= _MAX_MARKS:
        marker = {"symbol": "line-ns", "size": 7, "line": {"color": color, "width": 1.2}}
        places = {"x": marks.tolist(), "y": curve.at(marks)[0].tolist()}
        traces.append(base | places | {"mode": "markers", "marker": marker, "name": "Censored"})
    return traces
