"""Questions that settle what a study's columns are."""

from typing import Literal, TypeAlias

from fedfit_common.plan import Plan
from fedfit_common.schema import Schema
from fedfit_common.study import Study


class TableQuestion(Schema):
    """Answered from a data set before any design exists, so it carries the study."""

    study: Study


class Survey(TableQuestion):
    """Facts: the kind of each column that the study names, and the levels of its factors."""

    kind: Literal["survey"] = "survey"


class Open(Schema):
    """Build the plan's design and keep it under the request's study id.

    Sums: `rows`, `x` (d,) and `y`. Facts: `shape` of one row's covariates, the data set's
    `version`, `clustered`, and `guarded` (whether a disclosure policy applies).
    """

    kind: Literal["open"] = "open"
    plan: Plan


SetupQuestion: TypeAlias = Survey | Open
