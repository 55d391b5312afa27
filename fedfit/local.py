"""Sites in this process, wired to the server's methods."""

import time
from collections.abc import Mapping
from concurrent.futures import Future

from fedfit_client.datasets import Dataset
from fedfit_client.site import Site
from fedfit_common.errors import DataError, FedfitError, StudyError
from fedfit_common.study import Study
from fedfit_server.federation import Federation, Journal
from fedfit_server.fitting import fit
from fedfit_server.links.base import Delivery, Parcel
from fedfit_server.results.result import Result


class LocalLink:
    hosted = True

    def __init__(self, site: Site) -> None:
        self.site = site
        self.name = site.name

    def submit(self, parcel: Parcel) -> Future[Delivery]:
        future: Future[Delivery] = Future()
        start = time.perf_counter()
        try:
            reply = self.site.handle(parcel.request)
        except DataError as error:
            future.set_exception(DataError(f"site {self.name}: {error}", error.private))
        except StudyError as error:
            future.set_exception(StudyError(f"site {self.name}: {error}"))
        except FedfitError as error:
            future.set_exception(error)
        else:
            future.set_result(Delivery(reply, time.perf_counter() - start))
        return future


def fit_local(study: Study, data: Mapping[str, Dataset], journal: Journal | None = None) -> Result:
    """Fit the user's own data, one site for each entry. No disclosure policy applies."""
    if unknown := [name for name in study.sites or () if name not in data]:
        raise StudyError(f"there is no site {unknown[0]}; the sites are {', '.join(data)}")
    sites = [Site(name, {study.dataset or "data": data[name]}) for name in study.sites or data]
    return fit(Federation([LocalLink(site) for site in sites], journal=journal), study)
