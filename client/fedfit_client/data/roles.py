"""Whether a table's columns hold what a study needs of them."""

from collections.abc import Collection, Sequence

from fedfit_client.data import criteria
from fedfit_client.data.chunk import Selection
from fedfit_client.data.kinds import ColumnType
from fedfit_client.data.source import setting
from fedfit_client.data.table import Table
from fedfit_common.labels import listing
from fedfit_common.protocol.setup import Kind
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.tokens import quote

_HOLDS: dict[Kind, str] = {
    "number": "holds numbers",
    "text": "holds text",
    "date": "holds dates",
    "mixed": "has cells that are not plain numbers",
    "ambiguous": "has numbers whose decimal mark is unclear",
    "empty": "is wholly empty",
}
_NEEDS = {"number": "numbers", "text": "text", "date": "dates written as 2024-12-31"}


def rest(table: Table, study: Study) -> tuple[str, ...]:
    """The columns that `.` stands for here, spelt as in the formula where it names them."""
    formula = study.terms()
    if study.has_model and not study.uses_rest:
        return ()
    names = {key: name for key, name in table.names.items() if key != table.split_by}
    if formula is None:
        return tuple(names.values())
    for name in formula.named:
        for key in names.keys() & table.find(name):
            names[key] = name
    taken = {formula.response.column, *formula.factors}
    offered = tuple(name for name in names.values() if name not in taken)
    used = set(study.variables(offered))
    return tuple(name for name in offered if name in used)


def require(table: Table, selection: Selection, column: str, kinds: Collection[Kind]) -> None:
    found = selection.types[column]
    if found.kind not in kinds:
        raise table.error(*complaint(column, found, kinds))


def complaint(column: str, found: ColumnType, kinds: Collection[Kind]) -> tuple[str, str]:
    """Why the column is not of these kinds, and a sentence with cells that stays at the site."""
    message = f"column {column!r} {_HOLDS[found.kind]}"
    if found.kind == "ambiguous":
        message += "; use one mark throughout and " + setting('decimal = "," or "."')
    elif found.kind != "empty" and {"number", "text"} == set(kinds):
        message += f"; if they are a factor's levels, write C({quote(column)}) in the formula"
    elif found.kind != "empty":
        needs = " or ".join(need for kind, need in _NEEDS.items() if kind in kinds)
        message += f", but the study needs {needs} there"
    return message, found.example and f"In it, {found.example}."


def require_filled(table: Table, empty: Sequence[str]) -> None:
    """Name all the empty columns at once, since `.` may stand for many."""
    if empty:
        subject = "columns {} are" if len(empty) > 1 else "column {} is"
        raise table.error(f"{subject.format(listing(empty, 50))} wholly empty")


def check(table: Table, selection: Selection, study: Study, rest: tuple[str, ...]) -> list[str]:
    """Refuse a column that does not suit its role. Returns the columns that have levels."""
    for comparison in study.comparisons(rest):
        require(table, selection, comparison.column, criteria.kinds_for(comparison))
    variables, numbers, labelled = study.variables(rest), study.numbers(rest), study.labelled(rest)
    compared = study.only_compared(rest)
    if study.has_model:
        require_filled(table, [c for c in variables if selection.types[c].kind == "empty"])
        for column in dict.fromkeys([*variables, *labelled]):
            kinds: tuple[Kind, ...] = ("number",) if column in numbers else ("number", "text")
            if column in labelled or column in compared:
                kinds += ("date", "mixed")
            require(table, selection, column, kinds)
        keys = [selection.keys[column] for column in variables]
        if keys[0] in keys[1:]:
            raise table.error(f"the response {variables[0]!r} is also among the covariates")
        if study.matrix:
            return [study.matrix.rows]
    return [
        column
        for column in variables
        if column in labelled
        or selection.types[column].kind == "text"
        or (selection.keys[column] in table.categorical and column not in numbers | compared)
    ]
