"""What kind of values each column holds, judged on all its cells."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfit_client.data import cells
from fedfit_client.data.source import Source, setting
from fedfit_common import dates
from fedfit_common.labels import label
from fedfit_common.protocol.setup import Kind
from fedfit_common.schema import Indices
from fedfit_common.study.formulas.tokens import quote

_DIGITS = rf"(?:\d+|\d{{1,3}}(?:{cells.GAP}\d{{3}})+)"
_SIGN, _EXPONENT = "[-+−]?", r"(?:[eE][-+]?\d+)?"


def _decimal(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?:[{mark}]\d+)?"
    return rf"{_SIGN}(?:{_DIGITS}[{mark}]\d*|[{mark}]\d+|{grouped}){_EXPONENT}"


_NUMBERS = {
    "whole": rf"{_SIGN}(?:{_DIGITS}{_EXPONENT}|(?i:inf|infinity))",
    ".?": cells.THOUSANDS % ".",
    ",?": cells.THOUSANDS % ",",
    ".": _decimal(".", ","),
    ",": _decimal(",", "."),
}
# A cell has the first style that fits.
_STYLES = {
    **_NUMBERS,
    **dates.STYLES,
    "short year": dates.SHORT_YEAR,
    "limit": r"(?:[<>]=?|[≤≥])\s?[-+−]?[.,]?\d[\d.,]*",
    "duration": r"-?\d[\d.]* [mun]?s",
    "dressed": r"[<>≤≥~=(']?\s?[-+−]?\p{Sc}?\s?\pN[\pN.,]*\s?(?:[\pL\p{Sc}%°/]{0,6}[²³2)]?|-)"
    r"|\pN+[-/.:]\pN+[-/.:]\pN+(?:[ T].*)?",
    "text": "(?s:.*)",
}
_DECIMAL = 'decimal = "," or "."'
_DATE_FORMAT = setting('date_format = "%d/%m/%Y", or the like,')
_HOLDS: dict[Kind, str] = {
    "number": "holds numbers",
    "text": "holds text",
    "date": "holds dates",
    "mixed": "has cells that are not plain numbers",
    "empty": "is wholly empty",
}
_NEEDS = {"number": "numbers", "text": "text", "date": "dates"}
# These may leave a site, so they speak of a cell's form and never of the cell.
_REMEDIES = {
    "text": "If some stand for a missing value, as ? often does, add them to `missing` in a "
    "source file, or `recode` them there",
    "short year": f"If they are dates, {_DATE_FORMAT.replace('%Y', '%y')}",
    "limit": "To say what a result with < or > means, "
    + setting('detection_limits = { COLUMN = "half" }, or "limit", "zero" or "missing",'),
    "duration": "A duration needs a unit: make it a number, or "
    + setting('units = { COLUMN = "days" }'),
    "dressed": "If they carry a unit, " + setting('units = { COLUMN = "kg" }, or the like,'),
    "number for dates": "If they are dates, "
    + setting('date_format = { COLUMN = "%Y%m%d" }, or the like,'),
    "text for dates": f"If they are dates, {_DATE_FORMAT}",
    "text for numbers": "A source file can `recode` its labels as numbers",
    "number for text": "A source file can `recode` its numbers as labels",
    "date for text": "Write a date as '2024-12-31'",
}

type Styles = dict[str, tuple[int, str]]
"""For each style that a column has, the row and text of its first cell."""
_SPELT: Styles = {"spelt": (0, "")}
"""Marks a column some of whose numbers may not be in their shortest form."""


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    decimal: str = "."
    day_first: bool = True
    missing: tuple[float, ...] = ()
    """The numbers that mean a missing value."""
    has_fractions: bool = False
    has_twins: bool = False
    """Whether it spells one number in two ways. Known only for columns selected as codes."""
    doubt: str = ""
    """What is unclear in an ambiguous column, or the remedy for a mixed one, named COLUMN."""
    example: str = ""
    """A cell that shows why the column is not plain numbers. It stays at the site."""

    def known(self, column: pa.Array) -> pa.Array:
        """Without the missing numbers that took the decimal mark to recognise, as -99,000."""
        return (
            cells.without(column, self.missing, self.decimal) if cells.is_text(column) else column
        )

    def complaint(self, name: str, kinds: Collection[Kind]) -> tuple[str, str]:
        """Why the column is not of these kinds, and a sentence that stays at the site."""
        message = f"column {name!r} {_HOLDS.get(self.kind, self.doubt)}"
        if self.kind not in ("ambiguous", "empty"):
            needs = " or ".join(need for kind, need in _NEEDS.items() if kind in kinds)
            if {"number", "text"} == set(kinds):
                message += f"; if they are a factor's levels, write C({quote(name)}) in the formula"
            else:
                message += f", but the study needs {needs} there"
            remedy = self.doubt or _REMEDIES.get(f"{self.kind} for {needs}")
            message += f". {remedy}".replace("COLUMN", json.dumps(name)) if remedy else ""
        return message, self.example and f"In it, {self.example}."


def _styles(column: pa.Array, ids: Indices) -> Styles:
    found: Styles = {}
    if not cells.is_text(column):
        values = cells.numbers(column, ".")
        for style, has in ("whole", ~np.isnan(values)), (".", values > np.floor(values)):
            if has.any():
                found[style] = int(ids[has.argmax()]), label(values[has.argmax()])
        return found if cells.spelling(column) is None else found | _SPELT
    left = column.unique().drop_null()
    has_digits = pc.match_substring_regex(left, r"\pN").true_count  # patterns are slow to compile
    for style in _STYLES if has_digits else ("whole", "text"):
        if len(left) and (has := cells.matches(left, _STYLES[style])).true_count:
            first = left.filter(has)[0]
            found[style] = int(ids[column.index(first).as_py()]), first.as_py()
            left = left.filter(pc.invert(has))
    return found | _SPELT if found.keys() & _NUMBERS.keys() else found


def _texts(column: pa.Array, ids: Indices) -> pa.Array:
    return cells.as_text(column).unique()


class Scan(Protocol):
    def __call__[T](
        self, keys: Sequence[str], function: Callable[[pa.Array, Indices], T]
    ) -> Iterable[dict[str, T]]:
        """For each chunk, the function's value on each of these columns."""


@dataclass
class Types:
    """Scans a column once, when it is first asked for."""

    keys: Sequence[str]
    scan: Scan
    source: Source
    point_is_usual: bool

    def __post_init__(self) -> None:
        self._styles: dict[str, Styles] = {}
        self._twins: dict[str, bool | None] = {}  # for the columns that may have some
        self._marks: set[str] | None = None

    def of(self, keys: Sequence[str], codes: Collection[str] = ()) -> dict[str, ColumnType]:
        """Of the `codes` among them, it also finds whether they have twins."""
        self._learn(keys)
        types = {key: self._judge(self._styles[key]) for key in keys}
        for key in self._twins.keys() & codes:
            if self._twins[key] is None:
                texts = [found[key] for found in self.scan([key], _texts)]
                self._twins[key] = cells.has_twins(texts, types[key].decimal)
            types[key] = replace(types[key], has_twins=bool(self._twins[key]))
        return types

    def _learn(self, keys: Sequence[str]) -> None:
        new: dict[str, Styles] = {key: {} for key in keys if key not in self._styles}
        for chunk in self.scan(list(new), _styles) if new else ():
            for key, styles in chunk.items():
                new[key] = styles | new[key]
        self._twins |= {key: None for key, styles in new.items() if styles.pop("spelt", None)}
        self._styles.update(new)

    def _judge(self, styles: Styles) -> ColumnType:
        def shown(kind: Kind, among: Iterable[str], doubt: str = "", hint: str = "") -> ColumnType:
            found = sorted(styles[style] for style in among)
            example = ", and ".join(f"data row {row + 1} has {text[:60]!r}" for row, text in found)
            day_first = "month first" not in styles
            return ColumnType(kind, day_first=day_first, doubt=doubt, example=example + hint)

        if not styles:
            return ColumnType("empty")
        if styles.keys() <= _NUMBERS.keys():
            if mark := self._mark(styles.keys() - {"whole"}):
                return ColumnType(
                    "number", mark, True, cells.sentinels(self.source.missing), "." in styles
                )
            doubt = "has numbers whose decimal mark is unclear; use one mark throughout and "
            return shown("ambiguous", styles.keys() - {"whole"}, doubt + setting(_DECIMAL))
        if styles.keys() <= dates.STYLES.keys():
            orders = styles.keys() & {"day first", "month first"}
            # A spreadsheet turns just some cells into dates, and may swap their day and month.
            if len(styles) == 1 if "date" in styles else len(orders) == 1:
                return shown("date", styles)
            doubt = f"has dates in which day and month cannot be told apart; {_DATE_FORMAT}"
            return shown("ambiguous", styles, doubt)
        numbers = styles.keys() & _NUMBERS.keys()
        if "text" in styles and not numbers and not styles.keys() & dates.STYLES.keys():
            return shown("text", ["text"])
        doubt = ". ".join(remedy for style, remedy in _REMEDIES.items() if style in styles)
        hint = ""
        if "text" in styles:
            markers = json.dumps([styles["text"][1][:60], *self.source.missing], ensure_ascii=False)
            hint = f". If that means a missing value: missing = {markers}"
        return shown("mixed", styles.keys() - numbers, doubt, hint)

    def _mark(self, marks: set[str]) -> str | None:
        """The column's own cells decide, else the setting, else the other columns."""
        if certain := marks & {".", ","}:
            return certain.pop() if len(certain) == 1 else None
        if not marks or self.source.decimal:
            return self.source.decimal or "."
        if self._marks is None:
            self._learn(self.keys)
            numeric = [found for found in self._styles.values() if found.keys() <= _NUMBERS.keys()]
            self._marks = {mark for styles in numeric for mark in styles} & {".", ","}
        usual = self._marks or ({"."} if self.point_is_usual else set())
        # Only the file's decimal mark is taken on trust, never a thousands separator.
        return next(iter(usual)) if len(usual) == 1 and marks == {f"{m}?" for m in usual} else None
