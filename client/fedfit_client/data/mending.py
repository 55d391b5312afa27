"""A source file's repairs to its export: names, labels, dates, detection limits and units."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from fedfit_client.data import arrow, cells
from fedfit_client.data.chunk import Batch, Part
from fedfit_client.data.kinds import ColumnType
from fedfit_client.data.source import Conversion, Limit, Source
from fedfit_client.data.table import Table
from fedfit_common import dates
from fedfit_common.errors import DataError
from fedfit_common.labels import clean, is_number, label, whole
from fedfit_common.schema import Array

_LIMIT = re.compile(r"([<>]=?|[≤≥]) ?([-+−]?[.,]?\d.*)")
_WITH_UNIT = re.compile(r"([-+−]?[\d.,' ]*\d) ?(\D.*)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "seconds": 1, "min": 60, "minutes": 60}
_SECONDS |= {"h": 3600, "hours": 3600, "days": 86400, "weeks": 604800, "years": 31557600}


@dataclass(frozen=True)
class _Mend:
    """Of one column, in the order in which they apply."""

    recode: Mapping[str, str]
    date_format: str | None
    limit: Limit | None
    unit: str | Conversion | None
    named: bool
    """Whether the source file names the column. If not, its numbers are no dates."""

    def relabel(self, column: pa.Array) -> tuple[pa.Array, Array | float]:
        """The cells, and what to multiply each by once it is a number."""
        if not (cells.is_text(column) or self.recode or (self.date_format and self.named)):
            return column, 1
        labels = cells.labels(column)
        pairs = [self._cell(name) for name in labels.names]
        text = cells.Labels(labels.codes, [text for text, _ in pairs]).text()
        return cells.tidy(text, ()), labels.spread([factor for _, factor in pairs], 1)

    def recoded(self, text: str) -> str:
        return self.recode.get(text, self.recode.get(whole(text), text))

    def _cell(self, text: str) -> tuple[str, float]:
        text, factor = self.recoded(text), 1.0
        if self.date_format and (self.named or not is_number(text)):
            text = _as_date(text, self.date_format)
        if self.limit and (beyond := _LIMIT.fullmatch(text)):
            text = "" if self.limit == "missing" else beyond[2]
            factor = {"half": 0.5, "zero": 0}.get(self.limit, 1) if beyond[1][0] in "<≤" else 1
        if isinstance(self.unit, str) and (measured := _WITH_UNIT.fullmatch(text)):
            number, unit = measured.groups()
            if {unit, self.unit} <= _SECONDS.keys():
                return number, factor * _SECONDS[unit] / _SECONDS[self.unit]
            return number if unit == self.unit else text, factor
        return text, factor

    def convert(self, column: pa.Array, factors: Array | float, type: ColumnType) -> pa.Array:
        column = cells.without(column, type.missing, type.decimal)
        values = cells.numbers(column, type.decimal) * factors
        if isinstance(self.unit, Conversion):
            values = values * self.unit.times + self.unit.plus
        return cells.tidy(arrow.array(np.ascontiguousarray(values)), ())


@dataclass(frozen=True)
class _Mended:
    part: Part
    mends: Mapping[str, _Mend]
    converted: Mapping[str, ColumnType]

    @property
    def first(self) -> int:
        return self.part.first

    def read(self, keys: Sequence[str]) -> Iterator[Batch]:
        for ids, columns in self.part.read(keys):
            for key in self.mends.keys() & columns.keys():
                column, factors = self.mends[key].relabel(columns[key])
                if key in self.converted:
                    column = self.mends[key].convert(column, factors, self.converted[key])
                columns[key] = column
            yield ids, columns


def mend(table: Table, source: Source) -> Table:
    """All but `rename` know a column by its new name."""
    names = {_key(table, "rename", old): clean(new) for old, new in source.rename.items()}
    table = replace(table, names=table.names | names)

    def by_key[T](setting: str, values: Mapping[str, T]) -> dict[str, T]:
        return {_key(table, setting, name): value for name, value in values.items()}

    recodes, units = by_key("recode", source.recode), by_key("units", source.units)
    limits = by_key("detection_limits", source.detection_limits)
    usual = source.date_format if isinstance(source.date_format, str) else None
    formats = by_key(
        "date_format", {} if isinstance(source.date_format, str) else source.date_format
    )
    mends = {
        key: _Mend(
            _with_whole_numbers(recodes.get(key, {})),
            formats.get(key, usual),
            limits.get(key),
            units.get(key),
            named=key in formats,
        )
        for key in (table.names if usual else {*recodes, *units, *limits, *formats})
    }
    if not mends:
        return table
    _check_named_units(table, units)
    categorical = {
        key: [*map(mends[key].recoded, levels)] if key in mends else levels
        for key, levels in table.categorical.items()
        if key not in units and key not in limits
    }
    # Units can be converted only once the relabelled cells have shown their decimal mark.
    relabelled = table.over([_Mended(part, mends, {}) for part in table.parts])
    types = relabelled.types.of([*units | limits])
    for key, type in types.items():
        if type.kind not in ("number", "empty"):
            message, private = type.complaint(table.names[key], ["number"])
            raise DataError(f"its units or detection limits cannot be applied: {message}", private)
    parts = [_Mended(part, mends, types) for part in table.parts]
    return replace(relabelled, parts=parts, categorical=categorical)


def _as_date(text: str, form: str) -> str:
    """A date that differs from the format, as by a time, takes its order of day and month."""
    with suppress(ValueError):
        return dates.written(datetime.strptime(text, form))
    order = re.match(r"%([dm])\W*%[dm]", form)
    if order is None or (style := dates.style_of(text)) in (None, "date"):
        return text
    day_first = order[1] == "d"
    if style != ("month first" if day_first else "day first"):
        with suppress(ValueError):
            return dates.written(dates.parse(text, day_first))
    raise DataError(f"a date does not fit date_format = {form!r}", f"It is {text!r}.")


def _key(table: Table, setting: str, name: str) -> str:
    try:
        return table.key(clean(name))
    except DataError as error:
        raise DataError(f"{setting}: {str(error).removeprefix(f'{table.name}: ')}") from None


def _with_whole_numbers(recode: Mapping[str, str]) -> dict[str, str]:
    """1 and 1.0 are one key, unless both are given."""
    exact = {label(old): label(new) for old, new in recode.items()}
    return {whole(old): new for old, new in exact.items()} | exact


def _check_named_units(table: Table, units: Mapping[str, str | Conversion]) -> None:
    """The name of a unit would do nothing to bare numbers, which its writer cannot have meant."""
    named = [key for key, unit in units.items() if isinstance(unit, str)]
    for key, type in table.types.of(named).items():
        if type.kind == "number":
            raise DataError(
                f"units: no cell of {table.names[key]!r} names its unit, so give the number to "
                "multiply by, such as 0.45359237 from pounds to kilograms"
            )
