"""Reads the form for a new study, and says which field each mistake belongs to."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from starlette.datastructures import FormData

from fedfit_common.errors import StudyError
from fedfit_common.families import FAMILIES
from fedfit_common.labels import fold, listing
from fedfit_common.service.web.sessions import text, texts
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas import parser

# Left empty, each keeps the study's default. Pydantic turns the text into numbers.
_PLAIN = ("name", "dataset", "where", "missing", "holdout", "penalty", "alpha", "method")
_FURTHER = ("max_rounds", "covariance", "cluster", "weights", "residual_bins")
_UNANSWERED = {"too_short": "choose at least one", "string_too_short": "choose a column"}


class Mistakes(Exception):
    """Messages by field. The one under "" is about the study as a whole."""

    def __init__(self, by_field: dict[str, str]) -> None:
        self.by_field = by_field


def read_study(form: FormData, offers: Mapping[str, Mapping[str, str]], needs_model: bool) -> Study:
    """`offers` holds the columns of each site that serves the chosen data set."""
    try:
        study = Study.model_validate(_settings(form, needs_model))
    except ValidationError as error:
        raise Mistakes(dict(_by_field(error))) from None
    if mistakes := dict(_unsuited(study, offers)):
        raise Mistakes(mistakes)
    return study


def _settings(form: FormData, needs_model: bool) -> dict[str, Any]:
    kind = text(form, "loss")
    if kind == "huber" and parser.is_surv(text(form, "formula")):  # ticked from the start
        kind = ""
    family = FAMILIES.get(kind)
    names = [*_PLAIN, *_FURTHER, *(family.own_keys() if family else ())]
    settings: dict[str, Any] = {name: text(form, name) for name in names if text(form, name)}
    if kind:
        settings[family.key if family else "loss"] = kind
    settings["sites"] = texts(form, "sites")
    if "quantile" in names:
        levels = text(form, "quantile").replace(",", " ").split()
        settings["quantile"] = levels[0] if len(levels) == 1 else levels
    if text(form, "kind") == "formula" and (needs_model or text(form, "formula")):
        settings["formula"] = text(form, "formula")
    elif text(form, "kind") == "matrix":
        settings["matrix"] = {name: text(form, name) for name in ("response", "rows")}
        settings["matrix"] |= {name: texts(form, name) for name in ("observation", "columns")}
    return settings


def _by_field(error: ValidationError) -> Iterator[tuple[str, str]]:
    for item in error.errors():
        names = [part for part in item["loc"] if isinstance(part, str)]
        field = names[-1] if names else ""
        message = _UNANSWERED.get(item["type"], item["msg"].removeprefix("Value error, "))
        yield "columns" if field == "matrix" else field, message


def _unsuited(study: Study, offers: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, str]]:
    """What the sites would refuse, caught while the analyst still has the form in hand."""
    if study.structure:
        try:
            study.check_effects(study.structure)
        except StudyError as error:
            yield "penalty", str(error)
    named = {
        "formula" if study.formula else "columns": study.variables(),
        "where": study.criteria,
        "weights": [study.weights] if study.weights else [],
        "cluster": [study.group] if study.cluster and study.group else [],
    }
    offered = {site: set(map(fold, offers.get(site, ()))) for site in study.sites or ()}
    for field, columns in named.items():
        for column in columns:
            if lacking := [
                s for s, known in offered.items() if known and fold(column) not in known
            ]:
                who = "any site" if len(lacking) == len(offered) else listing(lacking)
                yield field, f"the column {column!r} is not offered by {who}"
                break
