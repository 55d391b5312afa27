"""How the fit came about, and how well it suits its rows."""

import math
from collections.abc import Sequence
from itertools import cycle

from fedfit_server.federation.rounds import Progress, Round
from fedfit_server.results.plots import style
from fedfit_server.results.plots.style import Spec, axis
from fedfit_server.results.result import Result


def tuning(result: Result) -> Spec:
    data, shapes = [], []
    for estimate, color, name in style.coloured(result):
        if curve := estimate.tuning:
            bars = {"array": curve.errors.tolist(), "width": 0, "thickness": 1, "color": color}
            points = {"x": curve.alphas.tolist(), "y": curve.losses.tolist(), "error_y": bars}
            data.append(style.series(color, name) | points)
            chosen = {"x0": estimate.alpha, "x1": estimate.alpha, "y0": 0, "y1": 1, "yref": "paper"}
            shapes.append({"type": "line", "line": {"color": color, "dash": "dot"}, **chosen})
    alphas = data[0]["x"]
    ticks = alphas[:: math.ceil(len(alphas) / 6)]
    return style.figure(
        data,
        320,
        shapes=shapes,
        xaxis=axis("alpha (dotted: the one chosen)", type="log", tickformat=".2~g", tickvals=ticks),
        yaxis=axis("Loss above the lowest ± standard error"),
    )


def residuals(result: Result) -> Spec:
    """If the model is right, about 19 bars in 20 reach zero."""
    data = []
    for estimate, color, name in style.coloured(result):
        if bins := estimate.binned:
            bars = {"array": (2 * bins.errors).tolist(), "width": 0, "thickness": 1, "color": color}
            points = {"x": bins.fitted.tolist(), "y": bins.residuals.tolist(), "error_y": bars}
            sizes = [f"{rows:,} rows" for rows in bins.rows]
            data.append(style.series(color, name) | points | {"mode": "markers", "text": sizes})
    kind = "score" if result.family.robust or result.family.dispersed else "residual"
    yaxis = axis(f"Mean {kind} ± 2 standard errors", rangemode="tozero")
    return style.figure(data, 320, xaxis=axis("Fitted value", zeroline=False), yaxis=yaxis)


def convergence(rounds: Sequence[Round], penalised: bool = True) -> Spec:
    """Also for a run that is still going. A method that knows no gap shows its steps."""
    has_gap = any(progress.gap for round in rounds for progress in round.progress)
    headings = {"objective": "Objective"}
    headings |= {"gap": "Optimality gap"} if has_gap else {"step": "Step size"}
    headings |= {"size": "Rank, or columns in use"} if penalised else {}
    data, layout, labels, tracks = [], {}, [], _tracks(rounds)
    for panel, (field, heading) in enumerate(headings.items()):
        n = style.suffix(panel)
        for look, points in tracks:
            curve = {"x": [at for at, _ in points], "y": [getattr(p, field) for _, p in points]}
            listed = look["showlegend"] and not panel and len(tracks) <= len(style.COLORS) + 1
            data.append(look | curve | {"yaxis": f"y{n}", "showlegend": listed})
        layout[f"yaxis{n}"] = axis(nticks=5, zeroline=False)
        labels.append(style.heading(heading, panel) | {"xref": "x domain"})
    layout["yaxis2"] |= {"type": "log", "tickformat": ".0e"}
    if penalised:
        largest = max((progress.size for _, points in tracks for _, progress in points), default=0)
        layout["yaxis3"] |= {"rangemode": "tozero", "dtick": math.ceil(largest / 3) or 1}
    layout["xaxis"] = axis("Round", showgrid=False, dtick=math.ceil(len(rounds) / 12) or 1)
    grid = {"rows": len(headings), "columns": 1, "pattern": "coupled", "ygap": 0.28}
    return style.figure(data, 470, grid=grid, annotations=labels, **layout)


def _tracks(rounds: Sequence[Round]) -> list[tuple[Spec, list[tuple[int, Progress]]]]:
    """A line for each estimate. Tuning and refits solve other problems, so they are only dots."""
    others: list[tuple[int, Progress]] = []
    fits: dict[float | None, list[tuple[int, Progress]]] = {}
    for round in rounds:
        for progress in round.progress:
            track = fits.setdefault(progress.quantile, []) if round.phase == "fit" else others
            track.append((round.number, progress))
    dots = style.series(style.GREY, "Other rounds") | {"mode": "markers", "opacity": 0.6}
    return [(dots, others)] * bool(others) + [
        (style.series(color, f"Quantile {quantile}" if len(fits) > 1 else "Fit"), fits[quantile])
        for quantile, color in zip(sorted(fits, key=lambda q: q or 0), cycle(style.COLORS))
    ]
