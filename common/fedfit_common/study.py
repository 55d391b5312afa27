"""A study: which rows and columns to use, and how to fit them."""

from pydantic import Field

from fedfit_common.options import Options
from fedfit_common.schema import Schema


class Matrix(Schema):
    """How a long table becomes one matrix for each observation."""

    response: str
    observation: tuple[str, ...]
    rows: str
    columns: tuple[str, ...]


class Study(Options):
    """With neither `formula` nor `matrix`, the sites hold ready arrays X and y."""

    name: str = Field("", max_length=200)
    formula: str | None = None
    matrix: Matrix | None = None
    dataset: str | None = None
    sites: tuple[str, ...] | None = None
    holdout: float = Field(0, ge=0, lt=1)
