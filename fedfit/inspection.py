"""The steward's check of a file."""

from collections.abc import Iterator
from pathlib import Path

from fedfit.local import federate
from fedfit_client.data import loading
from fedfit_client.data.arrays import Arrays
from fedfit_client.data.dataset import Dataset
from fedfit_client.data.overview import overview
from fedfit_client.data.tabular import TableDataset
from fedfit_client.privacy.policy import Policy
from fedfit_client.site import Site
from fedfit_common.labels import listing
from fedfit_common.study.definition import Study
from fedfit_common.text import printable
from fedfit_server.analyses.agreement import agree
from fedfit_server.methods.problem import open_problem
from fedfit_server.results.layout import Section, Table, as_text, count


def check(path: Path, study: Study | None, policy: Policy | None) -> Iterator[str]:
    """What was read, and then whether the study opens. It quotes cells, so it stays at the site."""
    dataset = loading.load(path)
    yield as_text([_contents(path.name, dataset)], [])
    if policy is not None:
        [allowed] = Site(path.name, {path.name: dataset}, policy).status().datasets.values()
        usable = [column for column, kind in allowed.items() if kind != "id"]
        yield printable(f"The policy lets studies use: {listing(usable, 200) or 'no column'}")
    if study is not None:
        study, notes = study.model_copy(update={"sites": None}), list[str]()
        federation = federate(study, {loading.name_of(path): dataset}, policy=policy)
        problem = open_problem(federation, agree(federation, study, notes))
        facts = {
            "Fitted on": count(problem.rows, "observation" if study.matrix else "row"),
            "Coefficients": f"{len(problem.center) + study.fit_intercept:,}",
        }
        yield as_text([Section("The study can run on this file", facts, remarks=notes)], [])


def _contents(name: str, dataset: Dataset) -> Section:
    facts = {"Version": dataset.version}
    if isinstance(dataset, Arrays):
        response = "absent" if dataset.y is None else str(dataset.y.shape)
        facts |= {"X": str(dataset.x.shape), "y": response}
        if not dataset.columns:
            return Section(name, facts)
        dataset = dataset.columns
    assert isinstance(dataset, TableDataset)
    rows, columns = overview(dataset.table)
    cells = [[c.name, c.kind, f"{c.missing:,}", c.values] for c in columns]
    table = Table(["Column", "Kind", "Missing", "Values"], cells)
    return Section(
        name, {"Rows": f"{rows:,}"} | facts, [table], [c.doubt for c in columns if c.doubt]
    )
