"""Questions that settle what a study's columns are, and that describe them."""

from typing import Annotated, Literal

from pydantic import Field

from fedfit_common.schema import Schema
from fedfit_common.study.definition import Column, Columns, Study
from fedfit_common.study.plan import Levels, Plan

MAX_WAVES = 4

type Kind = Literal["number", "text", "date", "mixed", "ambiguous", "empty", "id"]
"""What a column holds. `mixed` is numbers among text; `ambiguous`, an unclear decimal mark
or order of day and month.
`id` is the patient id, which a study can use only to tell a matrix's observations apart."""

type Pattern = Literal["0", "0/1", "1/2", "-1/1", "0/1/2"]
"""How a column of numbers is coded: as just these values or, for the last, as a count."""


class TableQuestion(Schema):
    """Answered from a data set before any design exists, so it carries the study.

    A sum named `…_withheld` is 1 where the site sent 0 in place of too small a group's figure.
    """

    study: Study
    rest: Columns | None = Field(
        None,
        description="The columns behind `.`, or all those of a study without a model. "
        "By default, whichever the site has.",
    )


class Survey(TableQuestion):
    """Facts: see `Surveyed`. Sums: `dropped`, the incomplete rows among those that meet `where`.

    With weights: how many rows are `weighed`, and their total `weight`.
    For mean filling, once the columns are known: `present` and `total` for each variable.
    """

    kind: Literal["survey"] = "survey"


class Surveyed(Schema):
    """The facts of a survey."""

    kinds: dict[Column, Kind]
    rest: Columns
    levels: Levels
    absent: Columns
    """Columns that the formula subtracts, and the site does not offer anyway."""
    minimum: int
    """The smallest group on which the site reports."""
    few: bool
    """Whether the site's usable rows are below that. Then it names no levels."""
    patterns: dict[Column, Pattern] = {}
    """Of the whole table, so that no choice of rows changes them."""
    groups: tuple[int, ...] = ()
    """Hashes of the labels of the study's groups. A guarded site lists only those that
    are large enough to report on, and only if a factor could have that many levels."""
    gaps: dict[Column, int] = {}
    """For each column whose gaps cost rows, how many. Only on the analyst's own data."""
    unmet: tuple[tuple[Column, str], ...] = ()
    """The columns and labels in conditions that no row has. Only on the analyst's own data."""


class Describe(TableQuestion):
    """Sums over the study's rows: `rows`; for each number, how many are `present`, and their
    `total` and `squares` about its centre; for each level in turn, `counts`. For each number and
    then each factor, `missing` among the rows that meet `where`."""

    kind: Literal["describe"] = "describe"
    centers: dict[Column, float] = {}
    levels: Levels = {}


class Waves(TableQuestion):
    """The shape of the distribution of what each ns(…, df=) is of, in a few smooth sums.

    Sums, for each spline in turn: how many rows have its x `present`, and their `total` and
    `squares` about its centre. With a `count`, instead the `waves` cos kφ and sin kφ for k up to
    it, where φ = 2·arctan((x − centre)/scale). No row adds more than 1 to a wave.
    """

    kind: Literal["waves"] = "waves"
    frames: dict[str, tuple[float, Annotated[float, Field(gt=0)]]]
    """By label, a centre and a scale."""
    count: int = Field(0, ge=0, le=MAX_WAVES)


class Open(Schema):
    """Build the plan's design and keep it under the request's study id.

    Sums: `rows`, `x` (d,), `y` and `offset`; and for the size of a typical y − offset, how many
    are `nonzero` and the `logs` of their sizes. In a weighted design, every sum of every question
    is weighted, and these are the `count` of rows and the `squares` of their weights.

    Facts: `shape` of one row's covariates, the data set's `version`,
    `clustered`, and `guarded` (whether a disclosure policy applies).
    """

    kind: Literal["open"] = "open"
    plan: Plan


type SetupQuestion = Survey | Describe | Waves | Open
