"""What the sites say that they serve, and what they have in common."""

from collections.abc import Sequence

from fedfit_common.labels import fold
from fedfit_server.service.records import SiteRecord


def by_dataset(sites: Sequence[SiteRecord]) -> dict[str, dict[str, dict[str, str]]]:
    """For each data set, the enrolled sites that serve it, and each one's columns."""
    served: dict[str, dict[str, dict[str, str]]] = {}
    for site in sites:
        if site.status and site.state != "revoked":
            for dataset, columns in site.status.datasets.items():
                served.setdefault(dataset, {})[site.name] = columns
    return served


def shared_columns(offers: Sequence[dict[str, str]]) -> dict[str, str]:
    """Those of every site that lists any, which a steward need not.

    Like the sites, this overlooks a header's case.
    """
    listed = [columns for columns in offers if columns]
    if not listed:
        return {}
    common = set.intersection(*(set(map(fold, columns)) for columns in listed))
    return {column: kind for column, kind in listed[0].items() if fold(column) in common}
