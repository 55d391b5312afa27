"""The kinds of analysis."""

from typing import Any

from pydantic import ValidationError

from fedfit_common.errors import StudyError, explain
from fedfit_common.labels import listing
from fedfit_common.study.definition import Study
from fedfit_server.analyses.base import Analysis
from fedfit_server.analyses.describe import TableOne
from fedfit_server.analyses.fit import Fit
from fedfit_server.analyses.survival import KaplanMeier

_KINDS: list[type[Analysis[Any]]] = [Fit, TableOne, KaplanMeier]
ANALYSES = {analysis.kind: analysis for analysis in _KINDS}


def kind_of(name: str) -> type[Analysis[Any]]:
    if name not in ANALYSES:
        raise StudyError(f"there is no analysis {name!r}; there are {listing(ANALYSES)}")
    return ANALYSES[name]


def analysis_of(kind: str, study: Any, options: dict[str, Any]) -> Analysis[Any]:
    """`study` is anything that `Study.of` takes."""
    try:
        return kind_of(kind)(study=Study.of(study), **options)
    except ValidationError as error:
        raise StudyError(explain(error)) from None
