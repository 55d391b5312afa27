"""What the plots share. Clear backgrounds and mid-tones suit light and dark pages alike."""

import html
import textwrap
from typing import Any

import numpy as np

from fedfit_server.results.result import Estimate, Result

type Spec = dict[str, Any]

CONFIG = {"displayModeBar": False, "responsive": True}
COLORS = ["#3b82d6", "#e08a1e", "#2ba58b", "#c560a8", "#8b7be0", "#d9604c"]
GREY, RED = "#77808c", "#d9453d"


def escape(text: str, width: int = 30) -> str:
    """Plotly reads text as HTML and TeX. Users' text goes through here, and never into a template.

    A long name is broken into lines, or it would squeeze the plot.
    """
    lines = (html.escape(line, quote=False) for line in textwrap.wrap(text, width))
    return "<br>".join(lines).replace("$", "&#36;")


def axis(title: str = "", /, **settings: Any) -> Spec:
    return {
        "title": {"text": title, "standoff": 8, "font": {"size": 12}},
        "gridcolor": "rgba(128,136,148,0.18)",
        "zerolinecolor": "rgba(128,136,148,0.65)",
        "automargin": True,
        "exponentformat": "e",
        "ticklabelstandoff": 4,
        **settings,
    }


def figure(data: list[Spec], height: int, **layout: Any) -> Spec:
    return {
        "data": data,
        "layout": {
            "height": height,
            "margin": {"l": 16, "r": 16, "t": 28, "b": 16},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": GREY},
            "showlegend": any(trace.get("showlegend") for trace in data),
            "legend": {"orientation": "h", "x": 0, "y": 1.07, "yanchor": "bottom"},
            "hovermode": "closest",
            **layout,
        },
    }


def series(color: str, name: str = "") -> Spec:
    """A line with markers. One with a name is in the legend."""
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": name,
        "cliponaxis": False,
        "legendgroup": name,
        "showlegend": bool(name),
        "line": {"color": color, "width": 2},
        "marker": {"color": color, "size": 7},
    }


def suffix(panel: int) -> str:
    """Plotly numbers its axes x, x2, x3..."""
    return str(panel + 1) if panel else ""


def on(panel: int) -> Spec:
    return {"xaxis": f"x{suffix(panel)}", "yaxis": f"y{suffix(panel)}"}


def heading(text: str, panel: int) -> Spec:
    place = {"xref": f"x{suffix(panel)} domain", "yref": f"y{suffix(panel)} domain", "x": 0, "y": 1}
    anchors = {"xanchor": "left", "yanchor": "bottom", "align": "left", "showarrow": False}
    return {"text": f"<b>{text}</b>", **place, **anchors}


def ascending(result: Result) -> list[Estimate]:
    return sorted(result.estimates, key=lambda estimate: estimate.quantile or 0)


def coloured(result: Result) -> list[tuple[Estimate, str, str]]:
    """As many estimates as there are colours, spread over the quantiles, with colour and name."""
    ordered = ascending(result)
    places = np.linspace(0, len(ordered) - 1, min(len(ordered), len(COLORS)))
    return [
        (estimate, color, f"Quantile {estimate.quantile}" * (len(ordered) > 1))
        for estimate, color in zip((ordered[round(p)] for p in places), COLORS, strict=False)
    ]
