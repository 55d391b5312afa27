"""A paper's Table 1: counts, means, spreads and gaps, overall and by site."""

import math
from collections.abc import Iterator

import numpy as np

from fedfit_common.errors import Rule
from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.setup import Describe
from fedfit_common.study.definition import Study
from fedfit_server.analyses import agreement
from fedfit_server.analyses.base import Analysis, Download
from fedfit_server.federation.federation import Federation
from fedfit_server.results.table_one import Count, Description, Numbers, Profile

MAX_LEVELS_SHOWN = 30


class TableOne(Analysis[Description]):
    """Table 1 of the study's variables or, without a model, of every allowed column."""

    kind, action, result_type, needs_model = "describe", "Make Table 1", Description, False
    downloads = {
        "table.json": Download("JSON", "application/json", Description.model_dump_json),
        "table.csv": Download("CSV", "text/csv", Description.to_csv),
    }

    by_site: bool = True

    def run(self, federation: Federation) -> Description:
        return describe(federation, self.study, self.by_site)

    def caption(self) -> str:
        return "Table 1"

    @staticmethod
    def show(result: Description) -> Description:
        return result


def describe(federation: Federation, study: Study, by_site: bool = True) -> Description:
    """Of the study's variables on its rows or, without a model, of every column."""
    notes: list[str] = []
    question, minimum = (_of_model if study.has_model else _of_all)(federation, study, notes)
    sums = federation.ask(question)
    means = sums["total"] / np.maximum(sums["present"], 1)
    if (sums["total"] * means > (1 - 1e-8) * sums["squares"]).any():  # the spread has cancelled
        centers = dict(zip(question.centers, means.tolist(), strict=True))
        question = question.model_copy(update={"centers": centers})
        sums = federation.ask(question)

    sites: dict[str, Profile | None] = {}
    covered = ["all sites"] if federation.covers[-1] else []
    for link in federation.links if by_site and len(federation.links) > 1 else ():
        with federation.expecting(list(Rule)) as refusals:
            sites[link.name] = _profile(question, federation.ask(question, [link.name]), minimum)
            covered += [link.name] if federation.covers[-1] else []
        for refusal in refusals:
            sites[link.name] = None
            notes.append(f"Site {link.name} withheld its own figures ({refusal.cause}).")
    if covered:
        notes.append(
            f"Not exact for {', '.join(covered)}: some figures would have singled out a patient, "
            "so a few patients count more or less than once in them."
        )
    columns = study.variables(question.rest or ())
    overall = _profile(question, sums, minimum, one_site=len(federation.links) == 1)
    mismatches = [text for column in question.centers for text in _unit_mismatches(column, sites)]
    return Description(
        exact=not covered,
        columns=columns,
        overall=overall,
        sites=sites,
        mismatches=mismatches,
        notes=notes,
    )


def _of_model(federation: Federation, study: Study, notes: list[str]) -> tuple[Describe, int]:
    surveys, sums = agreement.survey(federation, study)
    rest, levels = agreement.settle(study, surveys, sums, notes)
    variables = [  # an indicator may compare dates or codes, which have no mean
        column
        for column in study.variables(rest)
        if column in levels or all(found.kinds[column] == "number" for found in surveys.values())
    ]
    if study.matrix:
        notes.append("Counts are of the long table's rows, not of observations.")
    elif sums["dropped"] + sums["dropped_withheld"] > 0.5:
        notes.append("Figures are of the complete rows; missing values are counted in all rows.")
    question = Describe(
        study=study,
        rest=rest,
        centers={column: 0 for column in variables if column not in levels},
        levels={column: levels[column] for column in variables if column in levels},
    )
    return question, max(found.minimum for found in surveys.values())


def _of_all(federation: Federation, study: Study, notes: list[str]) -> tuple[Describe, int]:
    surveys, sums = agreement.survey(federation, study)
    rest, skipped = agreement.common_rest(surveys)
    notes += agreement.row_notes(study, surveys, sums)
    centers, levels = {}, {}
    for column in rest:
        kinds = {found.kinds.get(column) for found in surveys.values()} - {"empty"}
        named = agreement.common_levels(study, surveys, column) or ()
        listed = all(
            column in found.levels or found.kinds.get(column) == "empty"
            for found in surveys.values()
        )
        if len(kinds) == 1 and listed and len(named) <= MAX_LEVELS_SHOWN:
            levels[column] = named
            notes += filter(None, [agreement.case_doubt(study, column, named)])
        elif kinds <= {"number"}:
            centers[column] = 0.0
        else:
            cause = "has too many levels" if kinds == {"text"} else "is neither numbers nor labels"
            skipped.append(agreement.kind_clash(surveys, column) or f"column {column!r} {cause}")
    notes += [f"Not described: {cause}." for cause in skipped]
    rest = tuple(column for column in rest if column in centers or column in levels)
    question = Describe(study=study, rest=rest, centers=centers, levels=levels)
    return question, max(found.minimum for found in surveys.values())


def _profile(question: Describe, sums: Sums, minimum: int, one_site: bool = True) -> Profile:
    def counts(key: str) -> Iterator[Count]:
        flags = sums[f"{key}_withheld"], sums[f"{key}_small"]
        for value, withheld, small in np.column_stack([sums[key], *flags]).round():
            alone = one_site or (not value and withheld == 1)
            below = minimum if small and alone else None
            yield Count(value=value, partial=bool(withheld), below=below)

    numbers = {}
    for index, (column, center) in enumerate(question.centers.items()):
        present, total, squares = (sums[key][index] for key in ("present", "total", "squares"))
        mean = total / max(present, 1)
        numbers[column] = Numbers(
            mean=center + mean if present > 0.5 else None,
            sd=math.sqrt(max(squares - total * mean, 0) / (present - 1)) if present > 1.5 else None,
            partial=sums["present_withheld"][index] > 0.5,
        )
    in_turn = counts("counts")
    return Profile(
        rows=next(counts("rows")),
        numbers=numbers,
        levels={c: {name: next(in_turn) for name in names} for c, names in question.levels.items()},
        missing=dict(zip([*question.centers, *question.levels], counts("missing"), strict=True)),
    )


def _unit_mismatches(column: str, sites: dict[str, Profile | None]) -> Iterator[str]:
    """A change of unit scales mean and spread alike, by more than populations differ."""
    known = [
        (math.hypot(found.mean, found.sd), site, found.mean, found.sd)
        for site, profile in sites.items()
        if profile and (found := profile.numbers[column]).mean is not None and found.sd
    ]
    if not known:
        return
    usual_size, usual_site, usual_mean, usual_sd = sorted(known)[len(known) // 2]
    for size, site, mean, sd in known:
        low, high = sorted([(size, abs(mean), sd), (usual_size, abs(usual_mean), usual_sd)])
        sizes, means, spreads = (a / b if b else math.inf for a, b in zip(high, low, strict=True))
        apart = abs(mean - usual_mean) > sd + usual_sd
        if (apart and means > 1.8 and spreads > 1.4) or min(means, spreads) > 8 or sizes > 50:
            yield (
                f"{column} may be in another unit at site {site}: mean {mean:.4g} (SD {sd:.4g}), "
                f"against {usual_mean:.4g} (SD {usual_sd:.4g}) at site {usual_site}."
            )
