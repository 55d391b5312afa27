"""How a file is read, for the steward's own eyes: it quotes cells, so it stays at the site."""

from dataclasses import dataclass

from fedfit_client.data.arrays import Arrays
from fedfit_client.data.dataset import Dataset
from fedfit_client.data.overview import Column, overview
from fedfit_client.data.tabular import TableDataset
from fedfit_client.privacy.policy import Policy
from fedfit_client.site import Site


@dataclass(frozen=True)
class Contents:
    facts: dict[str, str]
    columns: list[Column]

    @property
    def doubts(self) -> list[str]:
        return [column.doubt for column in self.columns if column.doubt]


def contents(dataset: Dataset) -> Contents:
    facts = {"Version": dataset.version}
    if isinstance(dataset, Arrays):
        response = "absent" if dataset.y is None else str(dataset.y.shape)
        facts |= {"X": str(dataset.x.shape), "y": response}
        if not dataset.columns:
            return Contents(facts, [])
        dataset = dataset.columns
    assert isinstance(dataset, TableDataset)
    rows, columns = overview(dataset.table)
    return Contents({"Rows": f"{rows:,}"} | facts, columns)


def usable(name: str, dataset: Dataset, policy: Policy) -> list[str]:
    """The columns that the policy lets studies use."""
    offered = Site(name, {name: dataset}, policy).status().datasets[name]
    return [column for column, kind in offered.items() if kind != "id"]
