"""Sites in this process, wired to the server's methods."""

from collections.abc import Mapping

from fedfit_client.data.dataset import Dataset
from fedfit_client.privacy.policy import Policy, StandingRule
from fedfit_client.site import Site
from fedfit_common.errors import StudyError
from fedfit_common.labels import listing
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation, Journal
from fedfit_server.federation.links.in_process import LocalLink
from fedfit_server.results.result import Result


def federate(
    study: Study,
    data: Mapping[str, Dataset],
    journal: Journal | None = None,
    policy: Policy | None = None,
) -> Federation:
    """One site for each entry. The data is the user's own, so nothing guards it.

    A policy makes it a rehearsal: as if each site's steward had that policy and had approved.
    """
    if unknown := [name for name in study.sites or () if name not in data]:
        raise StudyError(f"there is no site {listing(unknown)}; the sites are {listing(data)}")
    if policy is not None:
        columns = "all" if policy.columns is None else policy.columns
        policy = policy.model_copy(update={"columns": columns, "standing_rule": StandingRule()})
    dataset = study.dataset or "data"
    sites = [Site(name, {dataset: data[name]}, policy) for name in study.sites or data]
    return Federation([LocalLink(site) for site in sites], journal=journal)


def fit_local(
    study: Study,
    data: Mapping[str, Dataset],
    journal: Journal | None = None,
    policy: Policy | None = None,
) -> Result:
    return fit(federate(study, data, journal, policy), study)
