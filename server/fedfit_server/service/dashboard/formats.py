"""Numbers, times and states as people read them: the templates' filters."""

from datetime import UTC, datetime

from fedfit_server.analyses.registry import analysis_of
from fedfit_server.results.layout import number
from fedfit_server.service.records import Run

NOTHING = "–"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 0.9995:
        return f"{1000 * seconds:.{1 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else _span(seconds)


def relative(moment: datetime) -> str:
    ago = (datetime.now(UTC) - moment).total_seconds()
    if abs(ago) < 10:
        return "just now" if ago >= 0 else "in a moment"
    return f"{_span(ago)} ago" if ago > 0 else f"in {_span(-ago)}"


def _span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def figure(value: float | None, style: str = ".5g") -> str:
    return NOTHING if value is None else format(value, style)


def name(run: Run) -> str:
    return str(run.study["name"] or run.study["formula"] or f"Run {run.id}")[:200]


def model(run: Run) -> str:
    return analysis_of(run.analysis, run.study, run.options).caption()


def elapsed(run: Run) -> str:
    return duration(((run.ended_at or datetime.now(UTC)) - run.created_at).total_seconds())


FILTERS = {
    function.__name__: function
    for function in (duration, relative, figure, name, model, elapsed, number)
}
