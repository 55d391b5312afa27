"""Kaplan-Meier curves, as data and as an analyst reads them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from fedfit_common.errors import DataError
from fedfit_common.schema import Array, Schema
from fedfit_server.results.export import csv_text
from fedfit_server.results.layout import Section, Table, as_text, p_value, templates
from fedfit_server.results.life_table import Curve
from fedfit_server.results.plots import Spec
from fedfit_server.results.plots.survival import kaplan_meier

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

_COLUMNS = ("group", "time", "survival", "lower", "upper", "at_risk")


class LogRank(Schema):
    """That all groups have the same hazard: chi-squared."""

    statistic: float
    df: int
    p_value: float

    def __str__(self) -> str:
        p = p_value(self.p_value).replace("<", "< ")
        return f"χ² = {self.statistic:.2f} on {self.df} df, p {'' if '<' in p else '= '}{p}"


class Curves(Schema):
    formula: str
    time: str
    """Its name."""
    event: str
    curves: list[Curve]
    log_rank: LogRank | None
    notes: list[str]

    def ticks(self) -> Array:
        """Round times that span the follow-up."""
        end = max(float(curve.times[-1]) for curve in self.curves) or 1
        steps = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(end / 7))
        step = steps[steps >= end / 7][0]
        return np.asarray(np.arange(end // step + 1) * step).round(12)

    def _records(self, times: Sequence[float] | Array | None) -> list[list[Any]]:
        records = []
        for curve in self.curves:
            when = curve.times if times is None else np.ravel(np.asarray(times, np.float64))
            if not (when >= 0).all():
                raise DataError("times must be numbers from 0 up")
            columns = np.array([when, *curve.at(when), curve.at_risk(when).round()])
            records += [[curve.group, *line] for line in columns.T.tolist()]
        return records

    def at(self, times: Sequence[float] | Array | None = None) -> pd.DataFrame:
        """Each group's survival, its 95% interval and the number at risk: by default, at each of
        the group's own times."""
        import pandas as pd

        return pd.DataFrame(self._records(times), columns=_COLUMNS).astype({"at_risk": int})

    def medians(self) -> pd.DataFrame:
        """By group: rows, events, and the median time with its 95% interval."""
        import pandas as pd

        lines = [[c.size, round(c.events.sum()), *c.median()] for c in self.curves]
        index = pd.Index([curve.group for curve in self.curves], name="group")
        frame = pd.DataFrame(lines, index, ["rows", "events", "median", "lower", "upper"])
        return frame.astype(dict.fromkeys(["median", "lower", "upper"], float))

    def to_csv(self, times: Sequence[float] | None = None) -> str:
        lines = ([None if cell != cell else cell for cell in line] for line in self._records(times))
        return csv_text([_COLUMNS, *lines])

    def sections(self, times: Sequence[float] | None = None) -> list[Section]:
        facts = {"Formula": self.formula, "Event": self.event}
        facts |= {"Log-rank": str(self.log_rank)} if self.log_rank else {}
        medians = [
            [curve.group, f"{curve.size:,}", f"{curve.events.sum():,.0f}"]
            + ["not reached" if time is None else f"{time:.4g}" for time in curve.median()]
            for curve in self.curves
        ]
        lines = [
            [group, f"{time:g}", f"{risk:,.0f}", *("" if v != v else f"{v:.3f}" for v in values)]
            for group, time, *values, risk in self._records(times or self.ticks())
        ]
        tables = [
            Table(["", "rows", "events", "median", "[0.025", "0.975]"], medians),
            Table(["", "time", "at risk", "survival", "[0.025", "0.975]"], lines, "Survival"),
        ]
        return [Section("Kaplan-Meier curves", facts, tables, self.notes)]

    def html(self) -> Markup:
        template = templates().get_template("summary.html")
        return Markup(template.render(sections=self.sections(), alerts=[]))

    def __repr__(self) -> str:
        return as_text(self.sections(), [])

    __str__ = __repr__

    def figure(self) -> Spec:
        test = f"Log-rank {self.log_rank}" if self.log_rank else ""
        return kaplan_meier(self.curves, self.time, self.ticks(), test)

    def plot(self) -> Figure:
        """The curves with their intervals, above the numbers at risk."""
        from plotly.graph_objects import Figure

        return Figure(self.figure()).update_layout(template="none")
