"""Studies of a public table: pooled, split, and on site processes under the default guards."""

import pandas as pd

import fedfit
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.rest import RestLink
from tests.server.federation import POLICY
from tests.support import TOKEN, shared_data

SERVED_SITES = 4


def fitted_each_way(way, services, file, column, *studies):
    path = shared_data(file)
    if way != "served":
        return [fedfit.fit(s, path, split_by=column if way == "split" else None) for s in studies]
    table, sites = pd.read_csv(path), []
    for index, rows in table.groupby(table[column].factorize()[0] % SERVED_SITES):
        rows.to_csv(part := services.folder / f"{index}.csv", index=False)
        sites.append(services.site(f"s{index}", f"data={part}", policy=POLICY))
    links = [RestLink(site.name, site.ready().url, TOKEN) for site in sites]
    return [fedfit.Model(fit(Federation(links), Study.parse(study))) for study in studies]
