"""Finished runs side by side."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from fedfit_common.errors import BadRequest, StudyError
from fedfit_common.service.web.rendering import render
from fedfit_server.results import plots
from fedfit_server.results.nesting import likelihood_ratio
from fedfit_server.results.result import Result
from fedfit_server.results.statistics import coefficients
from fedfit_server.results.summary import MAX_ROWS, Summary
from fedfit_server.service.api.access import Service
from fedfit_server.service.dashboard.roles import READER

MAX_RUNS = 12

router = APIRouter()


@router.get("/compare", dependencies=[READER])
def compare(
    request: Request, service: Service, run: Annotated[tuple[str, ...], Query()] = ()
) -> Response:
    if not 2 <= len(ids := dict.fromkeys(run)) <= MAX_RUNS:
        raise BadRequest(f"tick from 2 to {MAX_RUNS} finished runs to compare them")
    runs = [service.runs.get(id) for id in ids]
    results = [service.runs.model(id) for id in ids]
    facts = [Summary(result).sections()[0].facts for result in results]
    # A matrix reads better as its heat map than as a row for each entry.
    columns = [
        (run, estimate, {row.term: row for row in coefficients(result, estimate)})
        for run, result in zip(runs, results, strict=True)
        if result.structure.listed
        for estimate in result.estimates
    ]
    in_use = {term: None for *_, rows in columns for term, row in rows.items() if row.estimate}
    return render(
        request,
        "compare.html",
        runs=runs,
        test=_test(*results) if len(results) == 2 else None,
        facts=facts,
        labels=list({label: None for own in facts for label in own}),
        columns=columns,
        terms=list(in_use)[:MAX_ROWS],
        left_out=max(len(in_use) - MAX_ROWS, 0),
        figures=[next(iter(plots.figures(result).values())) for result in results],
    )


def _test(one: Result, other: Result) -> str:
    try:
        return str(likelihood_ratio(one, other))
    except StudyError as error:
        return f"No likelihood-ratio test, since {error}"
