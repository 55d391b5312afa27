"""Whether a table's columns hold what a study needs of them."""

from collections.abc import Collection, Iterable, Sequence

from fedfit_client.data import criteria
from fedfit_client.data.chunk import PATIENT, Selection
from fedfit_client.data.table import Table
from fedfit_common.labels import canonical, likeness, listing
from fedfit_common.protocol.setup import Kind
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.tokens import quote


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
    taken = {*formula.response.columns, *formula.factors}
    taken |= {column for time in formula.times for column in time.columns}
    taken |= {
        names[key]
        for c in (study.weights, study.group)
        if c
        for key in names.keys() & table.find(c)
    }
    offered = tuple(name for name in names.values() if name not in taken)
    used = set(study.variables(offered))
    return tuple(name for name in offered if name in used)


def select(table: Table, study: Study, rest: tuple[str, ...], columns: Iterable[str]) -> Selection:
    """These of the study's columns, of which those in conditions must suit them."""
    roles, comparisons = study.roles(rest), study.comparisons(rest)
    codes = [*roles.keys, *(() if study.formula else roles.factors)]
    codes += [found.column for found in comparisons if found.operator.endswith("in")]
    codes = [PATIENT, *(column for column in codes if study.codes_of(column) != "merge")]
    selection = table.select(columns, set(roles.keys) - {*study.criteria, *roles.variables}, codes)
    for comparison in comparisons:
        for column in comparison.columns:
            if (type := selection.types.get(column)) and type.kind != "empty":
                require(table, selection, [column], criteria.kinds_for(comparison))
    return selection


def require(
    table: Table, selection: Selection, columns: Iterable[str], kinds: Collection[Kind]
) -> None:
    for column in columns:
        if (found := selection.types[column]).kind not in kinds:
            raise table.error(*found.complaint(column, kinds))


def require_filled(table: Table, empty: Sequence[str]) -> None:
    """Name all the empty columns at once, since `.` may stand for many."""
    if empty:
        subject = "columns {} are" if len(empty) > 1 else "column {} is"
        raise table.error(f"{subject.format(listing(empty, 50))} wholly empty")


def require_binary(table: Table, column: str, labels: Sequence[str]) -> None:
    if len({likeness(canonical(text)) for text in labels}) > 2:
        raise table.error(
            f"the response {column!r} has more than two values, but the model needs just "
            f"two. Name the event, as in I({quote(column)} == 'Yes') or I({quote(column)} > 10), "
            "or declare the others `missing` in a source file",
            f"It has {listing(labels)}.",
        )


def check(table: Table, selection: Selection, study: Study, rest: tuple[str, ...]) -> list[str]:
    """Refuse a column that does not suit its role. Returns the columns that have levels."""
    roles, types = study.roles(rest), selection.types
    needed = dict.fromkeys([*(roles.columns if study.has_model else ()), *study.criteria])
    require_filled(table, [column for column in needed if types[column].kind == "empty"])
    numbers = {*roles.numbers, *study.bounds}
    if study.has_model:
        free = {*roles.factors, *roles.compared, *numbers}
        require(table, selection, (c for c in roles.variables if c in numbers), ["number"])
        require(table, selection, (c for c in roles.variables if c not in free), ["number", "text"])
        require(table, selection, roles.weights, ["number"])
        require(table, selection, roles.factors, ["number", "text", "date", "mixed"])
        keys = [selection.keys[column] for column in roles.variables]
        if keys[0] in keys[1:]:
            raise table.error(f"the response {roles.variables[0]!r} is also among the covariates")
    declared = {c for c in roles.variables if selection.keys[c] in table.categorical}
    declared -= numbers | roles.compared
    texts = (c for c in roles.variables if types[c].kind == "text" or c in declared)
    return list(dict.fromkeys([*texts, *roles.factors]))
