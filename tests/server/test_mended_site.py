"""From the analyst's message to the steward's source file, on real services."""

import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fedfit_common.errors import DataError
from tests.data.helpers import stays
from tests.server.federation import POLICY, connect, start_server, wait_online


def test_the_lines_in_the_message_mend_a_running_site(services):
    a, b = (stays(200, seed).assign(code=["042", "0042"] * 100) for seed in (0, 1))
    a.to_csv(services.folder / "a.csv", index=False)
    b.assign(smoker=b.smoker.str[0]).to_csv(services.folder / "b.csv", index=False)
    server = start_server(services)
    with connect(server) as client:
        sites = []
        for name in "ab":
            (services.folder / name).mkdir(exist_ok=True)
            (source := services.folder / name / "stays.toml").write_text(f'path = "../{name}.csv"')
            joining = "--server", server.url, "--invitation", client.invite(name).code
            sites.append(services.site(name, source, *joining, policy=POLICY))
        wait_online(client, sites)
        study = {"formula": "cost ~ C(code) + smoker + age", "loss": "squared"}
        with pytest.raises(DataError, match="source file of site b") as caught:
            client.fit(study)
        source.write_text(source.read_text() + str(caught.value).partition("site b:")[2])
        expected = smf.ols(study["formula"], pd.concat([a, b])).fit().params
        model = client.fit(study)
        assert dict(zip(model.names, model.coef, strict=True)) == pytest.approx(dict(expected[1:]))
