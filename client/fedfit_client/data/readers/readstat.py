"""Stata, SPSS and SAS files. ReadStat decodes their dates and declared missing values."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyreadstat

from fedfit_client.data.export import BATCH_ROWS, Export
from fedfit_client.data.readers import grid
from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError

_CELLS = 2**22
_FUNCTIONS: dict[str, Any] = {
    ".dta": pyreadstat.read_dta,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}


def read(source: Source) -> Export:
    assert source.path is not None
    function = _FUNCTIONS[source.path.suffix.lower()]
    encoding = source.encoding if "encoding" in source.model_fields_set else None
    options: dict[str, Any] = {"encoding": encoding, "output_format": "dict"}
    try:
        _, meta = function(source.path, metadataonly=True, **options)
        sets = meta.value_labels | _catalogue(source.path, encoding)
        labels = {name: sets[key] for name, key in meta.variable_to_label.items() if key in sets}
        types = {
            name: pa.float32() for name, t in meta.readstat_variable_types.items() if t == "float"
        }
        rows = max(_CELLS // max(meta.number_columns, 1), BATCH_ROWS)
        chunks = pyreadstat.read_file_in_chunks(function, source.path, rows, **options)
        tables = [pa.table({n: pa.array(c, types.get(n)) for n, c in d.items()}) for d, _ in chunks]
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        advice = f"if its text is in another encoding, {setting('encoding')}"
        raise DataError(f"it is damaged or not what its name says; {advice}", str(error)) from None
    if not tables:
        raise DataError("there are no data rows")
    table, factors = pa.concat_tables(tables, promote_options="permissive"), {}
    for name, known in labels.items():
        codes = table[name].combine_chunks().dictionary_encode()
        values = codes.dictionary.to_pylist()
        # A code that the steward calls missing must reach the table as it is.
        named = {
            v: known[v]
            for v in sorted(values)
            if v in known and grid.as_text(v) not in source.missing
        }
        texts = [named.get(value) or grid.as_text(value, source.decimal) for value in values]
        if named and set(texts) <= {"", *named.values(), *source.missing}:
            factors[name] = [*named.values()]
        table = table.set_column(
            table.column_names.index(name), name, pa.array(texts, pa.string()).take(codes.indices)
        )
    return Export(table.column_names, table.to_batches(BATCH_ROWS), factors=factors)


def _catalogue(path: Path, encoding: str | None) -> dict[str, Any]:
    """SAS keeps value labels in a file of their own."""
    places = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    for place in filter(Path.exists, places if path.suffix.lower() == ".sas7bdat" else ()):
        return dict(pyreadstat.read_sas7bcat(place, encoding, "dict")[1].value_labels)
    return {}
