"""A column's cells within one chunk, which are of three forms.

Typed numbers are floats. Text that is numbers beyond doubt is a struct of each `number` and, where
its shortest form would differ, its `spelling`. All else is text.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfit_client.data import arrow
from fedfit_common.labels import EXACT_INTEGERS, NUMBER, is_number, label
from fedfit_common.schema import Array, Indices

MIDNIGHT = r"[ T]00:00:00(\.0+)?$"
GAP = r"[ \x{a0}\x{2009}\x{202f}'’]"
THOUSANDS = r"[-+−]?[1-9]\d{0,2}[%s]\d{3}"
"""A number whose mark may be a decimal one, or part thousands."""

_CODE = r"0\d.*"
_LONGEST_CODE = 17
"""A longer cell with a point is a measurement, whose spelling is not worth its room."""


class Labels(NamedTuple):
    """Row i has the level names[codes[i]], or none if its code is -1. Names may repeat."""

    codes: Indices
    names: list[str]

    def spread(self, values: Sequence[float], missing: float) -> np.ndarray:
        """For each row, the value that goes with its name."""
        return np.array([*values, missing])[self.codes]

    def text(self) -> pa.Array:
        """With an empty text where a row has no level."""
        return arrow.texts([*self.names, ""]).take(arrow.array(self.codes % (len(self.names) + 1)))


def is_typed(cells: pa.Array) -> bool:
    return bool(pa.types.is_floating(cells.type))


def is_text(cells: pa.Array) -> bool:
    return not is_typed(cells) and not pa.types.is_struct(cells.type)


def spelling(cells: pa.Array) -> pa.Array | None:
    """Of numbers read from text, if any has its own. Empty for the others."""
    if pa.types.is_struct(cells.type) and cells.type.num_fields > 1:
        return cells.field("spelling")
    return None


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def tidy(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Trim, mark missing cells as null, and parse plain numbers."""
    if pa.types.is_dictionary(cells.type):
        return tidy(cells.dictionary, missing).take(cells.indices)
    if pa.types.is_duration(cells.type):  # as a bare number, its unit would be a silent guess
        unit, gap = arrow.texts([cells.type.unit, " "])
        return pc.binary_join_element_wise(cells.cast(pa.string()), unit, gap)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        # Widened, a float32's 0.1 would no longer equal 0.1.
        floats = cells if pa.types.is_float32(cells.type) else cells.cast(pa.float64(), safe=False)
        if pa.types.is_floating(cells.type) or _exact(floats):
            return without(arrow.nullify(floats, floats.is_nan()), sentinels(missing))
    text = cells.cast(pa.string())
    if pa.types.is_timestamp(cells.type):
        text = pc.replace_substring_regex(text, MIDNIGHT, "")
    # Most columns of numbers have neither padding nor markers, and looking for them is slow.
    parsed = None if any(re.match(_CODE, marker) for marker in missing) else _parse(text)
    if parsed is None:
        text = pc.utf8_trim_whitespace(text)
        text = arrow.nullify(text, pc.is_in(text, _markers(missing)))
        parsed = _parse(text)
    return text if parsed is None else without(parsed, sentinels(missing))


def _parse(text: pa.Array) -> pa.Array | None:
    try:
        text[:32].cast(pa.float64())  # a cast that fails is slow, so try a few cells first
        floats = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    # A NaN here was spelt in a way that does not mean missing, such as the name Nan.
    sizes = np.abs(arrow.vector(floats))
    if not sizes.max(initial=0) < EXACT_INTEGERS:
        return None
    offsets, data = arrow.characters(text)
    if b"." in data and _in_doubt(text):
        return None
    gaps, fields = floats.is_null() if floats.null_count else None, {"number": floats}
    odd = _oddly_spelt(offsets, data, sizes)
    if len(rows := (odd if gaps is None else odd & ~arrow.vector(gaps)).nonzero()[0]):
        lengths = np.zeros(len(text), np.int32)
        lengths[rows] = offsets[rows + 1] - offsets[rows]
        spelt = (
            data if len(rows) == len(text) else arrow.characters(text.take(arrow.array(rows)))[1]
        )
        fields["spelling"] = arrow.joined(lengths, spelt)
    return pa.StructArray.from_arrays([*fields.values()], [*fields], mask=gaps)


@cache
def sentinels(missing: tuple[str, ...]) -> tuple[float, ...]:
    """The numbers that mean a missing value."""
    numbers = (re.sub(r",(?!\d{3}$)", ".", text) for text in missing)
    return tuple(float(text) for text in numbers if is_number(text) and not re.match(_CODE, text))


@cache
def _markers(missing: tuple[str, ...]) -> pa.Array:
    """Among text, -99.0 is -99 too. But -99.000 waits until the decimal mark is known."""
    padded = (f"{number:.{d}f}" for number in sentinels(missing) for d in (0, 1, 2, 4, 5, 6))
    same = [text for text in padded if float(text) in sentinels(missing)]
    return arrow.texts(["", *missing, *same, *(text.replace(".", ",") for text in same)])


def without(cells: pa.Array, values: tuple[float, ...], decimal: str = ".") -> pa.Array:
    """Null where a cell is one of these numbers, unless it is a code such as 099."""
    if not values:
        return cells
    found = np.isin(numbers(cells, decimal), rounded(values, cells))
    if (spelt := cells if is_text(cells) else spelling(cells)) is not None and found.any():
        found &= ~arrow.vector(matches(spelt, _CODE))
    return arrow.nullify(cells, arrow.array(found.view(np.uint8)).cast(pa.bool_()))


def rounded(values: Sequence[float], cells: pa.Array) -> Array:
    """As these cells would hold them."""
    with np.errstate(over="ignore"):
        return np.array(values, np.float32 if pa.types.is_float32(cells.type) else np.float64)


def _exact(floats: pa.Array) -> bool:
    """Long identifiers stay text, lest two of them round to one float."""
    return bool((pc.max(pc.abs(floats)).as_py() or 0) < EXACT_INTEGERS)


def _in_doubt(text: pa.Array) -> bool:
    """Whether its first points may all part thousands."""
    if any(cell and cell[-4:-3] != "." and "." in cell for cell in text[:8].to_pylist()):
        return False
    dotted = text.filter(pc.match_substring(text, "."))[:200]
    return len(dotted) > 0 and not matches(dotted, THOUSANDS % ".").false_count


def _oddly_spelt(offsets: np.ndarray, data: bytes, sizes: Array) -> np.ndarray:
    """The numbers that may not be in their shortest form. It looks at the ends of cells only."""
    lengths, chars = np.diff(offsets), np.frombuffer(data + b"\0\0", np.uint8)
    starts = offsets[:-1].astype(np.intp)
    if b"-" in data:
        starts += chars.take(starts) == ord("-")
    first = chars.take(starts)
    odd: np.ndarray = first < ord("0")  # +1 and .5
    odd |= (first == ord("0")) & (lengths > 1) & (chars[1:].take(starts) != ord("."))
    if b"e" in data or b"E" in data:
        odd[np.searchsorted(offsets, np.flatnonzero(chars > ord("9")), "right") - 1] = True
    if b"." in data:
        odd |= (chars.take(offsets[1:] - 1) <= ord("0")) | ((sizes < 1e-4) & (sizes > 0))
        odd &= lengths <= _LONGEST_CODE
    return odd


def as_floats(cells: pa.Array) -> pa.Array:
    return cells if is_typed(cells) else cells.flatten()[0]


def _plain(text: pa.Array, decimal: str) -> pa.Array:
    """With a decimal point, and nothing between thousands."""
    group = "," if decimal == "." else r"\."
    text = pc.replace_substring_regex(text, f"{group}|{GAP}", "")
    return pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")


def numbers(cells: pa.Array, decimal: str) -> Array:
    """NaN where a cell is missing."""
    values = _plain(cells, decimal) if is_text(cells) else as_floats(cells)
    return arrow.vector(values.cast(pa.float64()), np.nan)


def as_text(cells: pa.Array) -> pa.Array:
    if is_text(cells):
        return cells
    coded, own = as_floats(cells).dictionary_encode(), spelling(cells)
    values = coded.dictionary  # Arrow would write a long whole number with an exponent
    whole = values.cast(pa.int64(), safe=False)
    is_whole = pc.equal(whole.cast(values.type, safe=False), values)
    text = pc.if_else(is_whole, whole.cast(pa.string()), values.cast(pa.string()))
    text = text.take(coded.indices)
    if own is None:
        return text
    return pc.if_else(pc.and_(pc.binary_length(own).cast(pa.bool_()), text.is_valid()), own, text)


def concatenate(pieces: list[pa.Array], decimal: str) -> pa.Array:
    """Chunks of one column, in the form that all of them can take."""
    if any(spelling(piece) is not None for piece in pieces) and not any(map(is_text, pieces)):
        pieces = list(map(_with_spelling, pieces))
    if len({piece.type for piece in pieces}) > 1 or is_text(pieces[0]):
        marked = (
            p if is_text(p) else pc.replace_substring(as_text(p), ".", decimal) for p in pieces
        )
        pieces = [piece.cast(pa.large_string()) for piece in marked]
    return pa.concat_arrays(pieces)


def _with_spelling(cells: pa.Array) -> pa.Array:
    if spelling(cells) is not None:
        return cells
    fields = [as_floats(cells).cast(pa.float64()), arrow.joined(np.zeros(len(cells), int), b"")]
    return pa.StructArray.from_arrays(fields, ["number", "spelling"], mask=cells.is_null())


def labels(cells: pa.Array, decimal: str | None = None) -> Labels:
    """`decimal` is given for a column of numbers, so that 1,50 is 1.50 at every site."""
    plain = not is_text(cells) and spelling(cells) is None
    coded = (as_floats(cells) if plain else as_text(cells)).dictionary_encode()
    values = coded.dictionary
    values = (_plain(values, decimal) if decimal and is_text(cells) else values).to_pylist()
    if pa.types.is_float32(cells.type):
        values = [float(str(np.float32(value))) for value in values]
    return Labels(arrow.vector(coded.indices.cast(pa.int64()), -1), [*map(label, values)])


def has_twins(texts: list[pa.Array], decimal: str) -> bool:
    """Whether two of these texts spell one number, as 042 and 42 do."""
    text = pa.chunked_array([piece.cast(pa.large_string()) for piece in texts]).unique()
    text = pc.replace_substring(text, decimal, ".").unique()
    values = arrow.vector(text.filter(matches(text, NUMBER)).cast(pa.float64()))
    return bool((np.diff(np.sort(values[np.abs(values) < EXACT_INTEGERS])) == 0).any())
