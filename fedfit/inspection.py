"""The steward's check of a file."""

from collections.abc import Iterator
from pathlib import Path

from fedfit.local import federate
from fedfit_client.check import Contents, contents, usable
from fedfit_client.data import loading
from fedfit_client.privacy.policy import Policy
from fedfit_common.labels import listing
from fedfit_common.study.definition import Study
from fedfit_common.text import printable
from fedfit_server.analyses.agreement import agree
from fedfit_server.methods.problem import open_problem
from fedfit_server.results.layout import Section, Table, as_text, count


def check(path: Path, study: Study | None, policy: Policy | None) -> Iterator[str]:
    """What was read, and then whether the study opens. It quotes cells, so it stays at the site."""
    dataset = loading.load(path)
    yield as_text([_section(path.name, contents(dataset))], [])
    if policy is not None:
        columns = usable(loading.name_of(path), dataset, policy)
        yield printable(f"The policy lets studies use: {listing(columns, 200) or 'no column'}")
    if study is not None:
        study, notes = study.model_copy(update={"sites": None}), list[str]()
        federation = federate(study, {loading.name_of(path): dataset}, policy=policy)
        problem = open_problem(federation, agree(federation, study, notes))
        facts = {
            "Fitted on": count(problem.rows, "observation" if study.matrix else "row"),
            "Coefficients": f"{len(problem.center) + study.fit_intercept:,}",
        }
        yield as_text([Section("The study can run on this file", facts, remarks=notes)], [])


def _section(name: str, found: Contents) -> Section:
    cells = [[c.name, c.kind, f"{c.missing:,}", c.values] for c in found.columns]
    tables = [Table(["Column", "Kind", "Missing", "Values"], cells)] if cells else []
    return Section(name, found.facts, tables, found.doubts)
