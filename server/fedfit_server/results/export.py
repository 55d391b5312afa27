"""A result for other programs: records for a data frame, CSV and JSON."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable
from typing import Any

import tomli_w

from fedfit_common.families import FAMILIES
from fedfit_common.labels import NUMBER
from fedfit_common.study.definition import Study
from fedfit_common.text import printable
from fedfit_server.results.result import Estimate, Result
from fedfit_server.results.statistics import Coefficient, coefficients, joint_tests

# Where a cell may begin: some spreadsheets split lines at semicolons, whatever the quotes say.
_FORMULA = re.compile(r'(^|[;\n])(?=[ "]*[-=+@\uff1d\uff0b\uff0d\uff20])')
_UNLISTED: Any = {"intercept": True, "coef": True, "inference": True, "survival": {"baseline"}}


def records(result: Result, level: float = 0.95) -> list[dict[str, Any]]:
    """One for each coefficient and quantile. Each says whether its fit converged."""
    absent = set() if result.family.level else {"quantile"}
    if not any(e.inference and e.inference.conditional for e in result.estimates):
        absent.add("refit")
    rows = (
        {"term": row.term, "quantile": e.quantile}
        | _fields(result, row)
        | {"converged": e.converged}
        for e in result.estimates
        for row in coefficients(result, e, level)
    )
    return [{key: value for key, value in row.items() if key not in absent} for row in rows]


def _fields(result: Result, row: Coefficient) -> dict[str, Any]:
    return row._asdict() | (row.ratios() if result.family.ratio else {})


def to_csv(result: Result, level: float = 0.95) -> str:
    rows = records(result, level)
    return csv_text([list(rows[0]), *(row.values() for row in rows)])


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, and control
    characters are spelled out."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return out.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or re.fullmatch(NUMBER, cell):
        return cell
    return _FORMULA.sub(r"\1'", printable(cell))


def study_toml(study: Study) -> str:
    """A study file with every setting that applies spelled out, defaults too."""
    settings = study.model_dump(mode="json", exclude_none=True)
    settings["penalty"] = study.penalty or "none"
    for kind, family in FAMILIES.items():
        if kind != study.kind:
            settings = {k: v for k, v in settings.items() if k not in family.own_keys()}
    return tomli_w.dumps({k: v for k, v in settings.items() if v not in ("", [], {})})


def to_json(result: Result, level: float = 0.95) -> str:
    """With several quantiles, the names in the top `coefficients` end in ` @ quantile`."""
    estimates = [_estimate(result, estimate, level) for estimate in result.estimates]
    flat = {
        f"{name} @ {estimate['quantile']}" if len(estimates) > 1 else name: value
        for estimate in estimates
        for name, value in estimate["coefficients"].items()
    }
    document = {
        "converged": result.converged,
        "rounds": len(result.rounds),
        "rows": result.rows,
        "sites": result.sites,
        "coefficients": flat,
        "level": level,
        "estimates": estimates,
        "notes": result.notes,
    }
    return json.dumps(document, indent=2)


def _estimate(result: Result, estimate: Estimate, level: float) -> dict[str, Any]:
    rows = coefficients(result, estimate, level)
    return {
        **estimate.model_dump(mode="json", exclude=_UNLISTED),
        "rank": result.rank(estimate),
        "statistics": {k: v if math.isfinite(v) else None for k, v in estimate.statistics.items()},
        "inflation": estimate.inference.inflation if estimate.inference else {},
        "coefficients": {row.term: row.estimate for row in rows},
        "inference": [_fields(result, row) for row in rows if row.std_error is not None],
        "joint_tests": [test._asdict() for test in joint_tests(result, estimate)],
    }
