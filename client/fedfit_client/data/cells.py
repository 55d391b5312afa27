"""A column's cells within one chunk: Arrow floats where that is beyond doubt, else text."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfit_client.data import arrow
from fedfit_common.labels import EXACT_INTEGERS, ISO_DATE, label
from fedfit_common.schema import Array, Indices

MIDNIGHT = r"[ T]00:00:00(\.0+)?$"

_GAP = r"[ \x{a0}\x{2009}\x{202f}'’]"
_DIGITS = rf"(?:\d+|\d{{1,3}}(?:{_GAP}\d{{3}})+)"
_SIGN, _EXPONENT, _LEADING = "[-+−]?", r"(?:[eE][-+]?\d+)?", r"[1-9]\d{0,2}"


def _decimal(mark: str, group: str) -> str:
    grouped = rf"{_LEADING}(?:[{group}]\d{{3}})+(?:[{mark}]\d+)?"
    return rf"{_SIGN}(?:{_DIGITS}[{mark}]\d*|[{mark}]\d+|{grouped}){_EXPONENT}"


# A cell has the first style that fits. A mark with "?" may also part thousands.
_STYLES = {
    "whole": rf"{_SIGN}(?:{_DIGITS}{_EXPONENT}|(?i:inf|infinity))",
    ".?": rf"{_SIGN}{_LEADING}\.\d{{3}}",
    ",?": rf"{_SIGN}{_LEADING},\d{{3}}",
    ".": _decimal(".", ","),
    ",": _decimal(",", "."),
    "date": ISO_DATE,
    "dressed": r"[<>≤≥~=(']?\s?[-+−]?\p{Sc}?\s?\pN[\pN.,]*\s?(?:[\pL\p{Sc}%°/]{0,6}[²³2)]?|-)"
    r"|\pN+[-/.:]\pN+[-/.:]\pN+(?: .*)?",
    "text": "(?s:.*)",
}

type Styles = dict[str, tuple[int, str]]
"""For each style that a column has, the row and text of its first cell."""


class Labels(NamedTuple):
    """Row i has the level names[codes[i]], or none if its code is -1. Names may repeat."""

    codes: Indices
    names: list[str]

    def spread(self, values: Sequence[float], missing: float) -> np.ndarray:
        """For each row, the value that goes with its name."""
        return np.array([*values, missing])[self.codes]


@cache
def _markers(missing: tuple[str, ...]) -> pa.Array:
    return arrow.texts(["", *missing])


def tidy(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Trim, mark missing cells as null, and turn plain numbers into floats."""
    if pa.types.is_dictionary(cells.type):
        return tidy(cells.dictionary, missing).take(cells.indices)
    if pa.types.is_duration(cells.type):  # as a bare number, its unit would be a silent guess
        unit, gap = arrow.texts([cells.type.unit, " "])
        return pc.binary_join_element_wise(cells.cast(pa.string()), unit, gap)
    if pa.types.is_float32(cells.type):  # widened, its 0.1 would no longer equal 0.1
        return arrow.nullify(cells, cells.is_nan())
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        floats = cells.cast(pa.float64(), safe=False)
        if pa.types.is_floating(cells.type) or _exact(floats):
            return arrow.nullify(floats, floats.is_nan())
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    if pa.types.is_timestamp(cells.type):
        return pc.replace_substring_regex(text, MIDNIGHT, "")
    text = arrow.nullify(text, pc.is_in(text, _markers(missing)))
    try:
        text[:32].cast(pa.float64())  # a cast that fails is slow, so try a few cells first
        floats = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return text
    dotted = text.filter(pc.match_substring(text, "."))[:200]
    in_doubt = len(dotted) and not _matches(dotted, ".?").false_count
    # A NaN here was spelt in a way that does not mean missing, such as the name Nan.
    return floats if _exact(floats) and not in_doubt and not floats.is_nan().true_count else text


def _exact(floats: pa.Array) -> bool:
    """Long identifiers stay text, lest two of them round to one float."""
    return bool((pc.max(pc.abs(floats)).as_py() or 0) < EXACT_INTEGERS)


def _matches(text: pa.Array, style: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{_STYLES[style]})$")


def styles(cells: pa.Array, ids: Indices) -> Styles:
    found: Styles = {}
    if pa.types.is_floating(cells.type):
        values = numbers(cells, ".")
        for style, has in ("whole", ~np.isnan(values)), (".", values > np.floor(values)):
            if has.any():
                found[style] = int(ids[has.argmax()]), label(values[has.argmax()])
        return found
    left = cells.unique().drop_null()
    for style in _STYLES:
        has = _matches(left, style)
        if has.true_count:
            first = left.filter(has)[0]
            found[style] = int(ids[cells.index(first).as_py()]), first.as_py()
            left = left.filter(pc.invert(has))
    return found


def numbers(cells: pa.Array, decimal: str) -> Array:
    """NaN where a cell is missing."""
    if not pa.types.is_floating(cells.type):
        group = "," if decimal == "." else r"\."
        cells = pc.replace_substring_regex(cells, f"{group}|{_GAP}", "")
        cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    return arrow.vector(cells.cast(pa.float64()), np.nan)


def labels(cells: pa.Array, decimal: str | None) -> Labels:
    """`decimal` is given for a column of numbers, so that "1,5" and "1.50" are one level."""
    coded = cells.dictionary_encode()
    values = coded.dictionary.to_pylist()
    if pa.types.is_float32(cells.type):
        values = [float(str(np.float32(value))) for value in values]
    elif decimal is not None:
        parsed = numbers(coded.dictionary, decimal).tolist()
        values = [x if abs(x) < EXACT_INTEGERS else v for v, x in zip(values, parsed, strict=True)]
    codes = arrow.vector(coded.indices.cast(pa.int64()), -1)
    return Labels(codes, [label(value) for value in values])
