"""Questions about a design whose rows are followed until an event, or until they are censored."""

from typing import Literal

from pydantic import Field

from fedfit_common.protocol.fitting import DesignQuestion, Point
from fedfit_common.protocol.risk import EventTimes
from fedfit_common.schema import Indices, Schema

CELLS = 1024
EVENT, CENSORING, ENTRY = range(3)


class Histories(DesignQuestion):
    """Facts: `histories`, each row's times, stratum, status and linear predictor.

    Only the analyst's own data answers it.
    """

    kind: Literal["histories"] = "histories"
    at: Point | None = None


class LifeTable(Schema):
    """Divides time into CELLS cells, the last of which has no end. A guarded site joins cells
    until each interval holds enough patients, and rounds their times for the rest of the run.

    Sums: `counts` (strata, 3, CELLS) of events, censorings and entries, each interval's spread
    over its cells; and `ties` (strata, CELLS), the events whose rounded time is a cell's middle.
    """

    kind: Literal["life_table"] = "life_table"
    step: float = Field(gt=0)
    wide: bool = False
    """Whether `RiskSets` will follow, which need wider intervals."""


class RiskSets(DesignQuestion):
    """Sums: `at_risk` and `dying` on these columns, as in `RiskTotals`."""

    kind: Literal["risk_sets"] = "risk_sets"
    at: Point
    events: EventTimes
    columns: Indices


class Proportionality(DesignQuestion):
    """With each event weighted by g = t/(t + `typical`), for its time t.

    Sums: the `trend` (1 + columns,) of Schoenfeld's residuals; the Hessian's upper triangle with
    each event weighted by `g` and by `g2`, its square; and, from guarded sites, the `pairs` of
    the site's own patients that are concordant, and that are comparable.
    """

    kind: Literal["proportionality"] = "proportionality"
    at: Point
    columns: Indices
    typical: float = Field(gt=0)


type SurvivalQuestion = Histories | LifeTable | RiskSets | Proportionality
