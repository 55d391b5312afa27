"""Agrees a study's columns and levels across the sites."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from pydantic import ValidationError

from fedfit_common.errors import DataError, SiteError, StudyError, explain
from fedfit_common.labels import (
    case_advice,
    finder,
    fold,
    is_number,
    likeness,
    listing,
    ordered,
    suggestion,
)
from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.setup import Survey, Surveyed
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.tokens import quote
from fedfit_common.study.plan import Plan
from fedfit_server.analyses import codings, knots
from fedfit_server.federation.federation import Federation

Surveys = Mapping[str, Surveyed]


def agree(federation: Federation, study: Study, notes: list[str]) -> Plan:
    """No round for ready arrays, else one. Filling the columns behind `.` takes a second."""
    if not study.has_model:
        if study.where or study.fills_gaps:
            raise StudyError("where and missing need a formula or a [matrix]")
        return Plan(study=study)
    study.check_sizes()
    surveys, sums = survey(federation, study)
    rest, levels = settle(study, surveys, sums, notes)
    _check_named(study, rest)
    _check_groups(study, surveys)
    if study.outcome and study.timed:
        levels[study.outcome] = codings.status(study.outcome, levels[study.outcome])
    elif study.outcome:
        _check_outcome(study.outcome, levels[study.outcome], _labels(surveys, study.outcome))
    fills = {}
    if study.fills_gaps:
        sums = survey(federation, study, rest)[1] if study.uses_rest else sums
        fills = _means(study, rest, sums, set(levels))
        notes.append("Gaps in numbers took the column's mean over all sites.")
    sites = tuple(surveys) if study.site_effects else ()
    if study.bounds:
        notes.append(f"Coefficients are for {listing(study.bounds)} scaled to [0, 1] by bounds.")
    compared = study.roles(rest).compared
    levels = {column: found for column, found in levels.items() if column not in compared}
    spelt = tuple(c for c, found in levels.items() if _is_spelt(found, _labels(surveys, c)))
    mean_weight = _mean_weight(study.weights, sums) if study.weights else 1
    placed = knots.place(federation, study, rest, notes)
    try:
        return Plan(
            study=study,
            rest=rest,
            levels=levels,
            spelt=spelt,
            fills=fills,
            mean_weight=mean_weight,
            knots=placed,
            sites=sites,
        )
    except ValidationError as error:
        raise StudyError(explain(error)) from None


def _check_named(study: Study, rest: tuple[str, ...]) -> None:
    for setting, rules in ("label_case", study.label_case), ("codes", study.codes):
        if isinstance(rules, dict) and (idle := sorted(rules.keys() - study.touches(rest))):
            hint = suggestion(idle[0], study.touches(rest)) or "remove it"
            raise StudyError(f"{setting}: the study reads no column {listing(idle)}; {hint}")


def _check_groups(study: Study, surveys: Surveys) -> None:
    first: dict[int, str] = {}
    for site, found in surveys.items():
        if shared := first.keys() & found.groups:
            what, nested = "a cluster", f'cluster = "site():{study.group}"'
            if study.random_intercept:
                what = f"a group of {study.random_intercept}"
                nested = f"(1 | site():{quote(str(study.group))})"
            raise DataError(
                f"{what} must lie within one site, but sites {first[min(shared)]} and {site} "
                f"share a label. If it means another group at each site, write {nested}"
            )
        first |= dict.fromkeys(found.groups, site)


def _check_outcome(column: str, levels: tuple[str, ...], own: codings.Labels) -> None:
    if len(levels) != 2:
        found = "; ".join(f"site {site} has {listing(own[site])}" for site in own if own[site])
        what = "only one value" if len(levels) < 2 else "a third value"
        raise DataError(
            f"the response {column!r} has {what}, but a binomial model needs just two: {found}"
        )


def settle(
    study: Study, surveys: Surveys, sums: Sums, notes: list[str]
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """The columns behind `.`, and each factor's levels."""
    rest, lacking = common_rest(surveys)
    if lacking:
        raise DataError(f"{lacking[0]}. To leave it out of `.`, subtract it in the formula")
    compared = study.roles(rest).compared
    for column in study.variables(rest):
        if clash := kind_clash(surveys, column):
            raise DataError(clash)
    notes += row_notes(study, surveys, sums)
    if absent := set.intersection(*(set(found.absent) for found in surveys.values())):
        notes.append(f"The formula subtracts {listing(sorted(absent))}, which no site offers.")
    if _no_rows(surveys):
        raise DataError(f"no site has a row that the study can use. {' '.join(notes)}")
    levels = {}
    _check_codings(study, surveys, study.touches(rest), notes)
    for column in study.touches(rest):
        if column in compared and not all(column in found.levels for found in surveys.values()):
            continue
        if found := common_levels(study, surveys, column):
            levels[column] = found
        elif found is not None:
            raise DataError(f"no site has enough complete rows to name the levels of {column!r}")
        if found and (doubt := case_doubt(study, column, found)):
            raise DataError(doubt)
        if found and len(found) == 1 and not study.matrix:
            notes.append(f"{column} has only the level {found[0]!r} in the rows used.")
    if study.matrix and not study.fills_gaps:
        _check_matrix_rows(study, surveys, study.matrix.rows, levels[study.matrix.rows])
    return rest, levels


def survey(
    federation: Federation, study: Study, rest: tuple[str, ...] | None = None
) -> tuple[Surveys, Sums]:
    totals, surveys = federation.exchange([Survey(study=study, rest=rest)]), {}
    for link in federation.links:
        facts = totals.facts.get(link.name, {})
        try:
            surveyed = {key: facts[key] for key in facts.keys() & Surveyed.model_fields.keys()}
            surveys[link.name] = Surveyed.model_validate(surveyed)
        except ValidationError as error:
            raise SiteError(link.name, f"its survey is malformed: {explain(error)}") from None
    return _in_one_spelling(surveys), totals.sums[0]


def _in_one_spelling(surveys: Surveys) -> Surveys:
    """Sites may head a column in different cases. The first to have it gives its name."""
    known: set[str] = set()
    first: dict[str, str] = {}
    respelt = {}
    for site, found in surveys.items():
        own = set(found.rest)
        name = {c: first[fold(c)] for c in own - known if first.get(fold(c), c) not in own}
        respelt[site] = found.model_copy(
            update={
                "rest": tuple(name.get(c, c) for c in found.rest),
                "kinds": {name.get(c, c): kind for c, kind in found.kinds.items()},
                "patterns": {name.get(c, c): pattern for c, pattern in found.patterns.items()},
                "levels": {name.get(c, c): levels for c, levels in found.levels.items()},
            }
        )
        known.update(respelt[site].rest)
        first = {fold(c): c for c in found.rest} | first
    return respelt


def common_rest(surveys: Surveys) -> tuple[tuple[str, ...], list[str]]:
    """The columns that all sites have, and a sentence on each of the others."""
    owned = {site: set(found.rest) for site, found in surveys.items()}
    owners = {c: site for site, found in surveys.items() for c in found.rest}
    rest, lacking = [], []
    for column, owner in owners.items():
        if without := next((site for site, own in owned.items() if column not in own), None):
            lacking.append(f"site {without}: there is no column {column!r}, as there is at {owner}")
        else:
            rest.append(column)
    return tuple(rest), lacking


def kind_clash(surveys: Surveys, column: str) -> str | None:
    sites = {found.kinds.get(column): site for site, found in reversed([*surveys.items()])}
    odd = sites.get("text") or sites.get("date")
    if odd is None or "number" not in sites:
        return None
    message = f"site {odd}: column {column!r} holds text, but numbers at site {sites['number']}"
    mend = codings.clash(column, {**_patterns(surveys, column), **_labels(surveys, column)}, False)
    return f"{message}: {mend}" if mend else f"{message}. A source file can `recode` either"


def _labels(surveys: Surveys, column: str) -> codings.Labels:
    return {site: found.levels[column] for site, found in surveys.items() if column in found.levels}


def _patterns(surveys: Surveys, column: str) -> codings.Labels:
    patterns = {site: found.patterns.get(column) for site, found in surveys.items()}
    return {site: pattern.split("/") for site, pattern in patterns.items() if pattern}


def _respelt(study: Study, surveys: Surveys, column: str) -> dict[str, list[str]]:
    """Each site's labels, with one spelling for each level that is a number."""
    own = _labels(surveys, column)
    level = codings.spellings(column, own, study.codes_of(column))
    return {site: [*dict.fromkeys(level[text] for text in labels)] for site, labels in own.items()}


def _is_spelt(levels: tuple[str, ...], own: codings.Labels) -> bool:
    """Whether some levels are numbers, and the sites find them all by their spelling."""
    find = finder(levels, by_number=False)
    numbers = {text for labels in own.values() for text in labels if is_number(text)}
    return bool(numbers) and min(map(find, numbers)) >= 0


def _check_codings(study: Study, surveys: Surveys, columns: list[str], notes: list[str]) -> None:
    """Name all the columns that are coded unalike at once, as each means work for a steward."""
    clashes, zeros = list[str](), defaultdict[str, list[str]](list)
    for column in columns:
        labels, patterns = _respelt(study, surveys, column), _patterns(surveys, column)
        if study.codes_of(column) != "keep":
            clashes += filter(None, [codings.clash(column, labels or patterns)])
            notes += codings.notes(column, labels)
        empty = [site for site, values in patterns.items() if values == ["0"] and not labels]
        for site in empty if len(empty) < sum(not found.few for found in surveys.values()) else ():
            zeros[site].append(column)
    if clashes:
        raise DataError("\n\nAlso, ".join(clashes[:10]))
    notes += (
        f"At site {site}, every value of {listing(names)} is 0. If that stands for not measured, "
        '`recode` "0" as "" in its source file.'
        for site, names in zeros.items()
    )


def common_levels(study: Study, surveys: Surveys, column: str) -> tuple[str, ...] | None:
    """Every level that some site has, in an order that depends on no site. None for a number."""
    lists = list(_respelt(study, surveys, column).values())
    longest = max(lists, key=len, default=())
    # An order that the data declares holds if one site has every level and none contradicts it.
    agreed = all([*filter(set(own).__contains__, longest)] == [*own] for own in lists)
    levels = list(longest) if agreed else ordered(level for own in lists for level in own)
    if study.case_of(column) == "merge":
        levels = [spellings[0] for spellings in _alike(levels)]
    return tuple(levels) if lists else None


def _alike(levels: list[str] | tuple[str, ...]) -> list[list[str]]:
    groups = defaultdict(list)
    for level in levels:
        groups[likeness(level)].append(level)
    return list(groups.values())


def case_doubt(study: Study, column: str, levels: tuple[str, ...]) -> str | None:
    """Only the analyst knows whether `No` and `no`, or `AA` and `Aa`, are one level."""
    groups = [" and ".join(map(repr, group)) for group in _alike(levels) if len(group) > 1]
    if not groups or study.case_of(column):
        return None
    return (
        f"column {column!r} has labels that differ only in case or a final dot: "
        f"{'; '.join(groups[:10])}. {case_advice(column)}"
    )


def row_notes(study: Study, surveys: Surveys, sums: Sums) -> list[str]:
    unit = "observation" if study.matrix else "row"
    wanted = f"{'complete ' if study.has_model else ''}{unit}"
    criteria = " within the inclusion criteria" if study.where else ""
    notes = [
        f"Site {site} has no {wanted}{criteria}, so it adds nothing."
        if found.minimum == 1
        else f"Site {site} has fewer than {found.minimum} {wanted}s or patients{criteria}, "
        "perhaps none."
        for site, found in surveys.items()
        if found.few
    ]
    if len(notes) > 1 and _no_rows(surveys):
        notes = [f"None of the {len(notes)} sites has a {wanted}{criteria}."]
    for column, label in sorted(set.intersection(*(set(f.unmet) for f in surveys.values()))):
        part = "`where`" if column in study.criteria else "The formula"
        notes.append(f"{part} names {label!r}, which no row has in {column}.")
    dropped, withheld = (round(float(sums[key])) for key in ("dropped", "dropped_withheld"))
    counts = [f"{dropped:,}"] if dropped else []
    if withheld:
        minimum = max(found.minimum for found in surveys.values())
        counts.append(f"<{minimum}" + f" at each of {withheld} sites" * (withheld > 1))
    if counts:
        zeros = " and those of weight 0" * bool(study.weights)
        notes.append(f"Incomplete {unit}s{zeros} left out: {', and '.join(counts)}.")
    gaps = sum((Counter(found.gaps) for found in surveys.values()), Counter[str]())
    if gaps and not study.matrix:
        most = ", ".join(f"{column} ({count:,})" for column, count in gaps.most_common(8))
        notes.append(f"Their gaps are in {most}{f' and {len(gaps) - 8} more' * (len(gaps) > 8)}.")
    return notes


def _no_rows(surveys: Surveys) -> bool:
    return all(found.few and found.minimum == 1 for found in surveys.values())


def _check_matrix_rows(
    study: Study, surveys: Surveys, column: str, levels: tuple[str, ...]
) -> None:
    for site, found in surveys.items():
        own = set(map(finder(levels, study.level_key(column)), found.levels.get(column, ())))
        if not found.few and (absent := [row for i, row in enumerate(levels) if i not in own]):
            raise DataError(
                f"site {site}: no row has {column!r} at {listing(absent)}, so none of its "
                'observations is complete. Narrow the rows with `where`, or set missing = "mean"'
            )


def _mean_weight(column: str, sums: Sums) -> float:
    if sums["weighed"][0] < 0.5 or sums["weight"][0] <= 0:
        raise DataError(f"too few rows have a positive weight in {column!r}, or too few stand out")
    return float(sums["weight"][0] / sums["weighed"][0])


def _means(study: Study, rest: tuple[str, ...], sums: Sums, factors: set[str]) -> dict[str, float]:
    means, filled = {}, set(study.roles(rest).fillable) - factors
    for column, present, total in zip(
        study.variables(rest), sums["present"], sums["total"], strict=True
    ):
        if column in filled:
            if present < 0.5:
                raise DataError(f"column {column!r} has too few values in use to take their mean")
            means[column] = float(total / present)
    return means
