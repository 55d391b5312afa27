"""Table 1 is a run like a fit, through every interface, and no site counts twice."""

from contextlib import closing

import pandas as pd
import pytest
from typer.testing import CliRunner

import fedfit
from fedfit.cli import app
from fedfit_common.errors import Conflict, Pending, Refused, Rule, StudyError
from fedfit_server.analyses.describe import TableOne
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.settings import Settings
from tests.server.federation import (
    ADMIN,
    POLICY,
    STUDY,
    FlakyLink,
    connect,
    operate,
    serving,
    start_server,
    table,
    table_file,
)
from tests.server.test_runs import reaches
from tests.support import TOKEN, wait_until


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    settings = Settings(state=tmp_path_factory.mktemp("state"), admin_token=ADMIN)
    links = [FlakyLink("a", 0), FlakyLink("b", 1)]
    with (
        serving(Coordinator(settings, links)) as api,
        fedfit.connect(str(api.base_url), ADMIN) as client,
    ):
        yield api, client, links


@pytest.mark.parametrize("way", ["formula", "settings", "study", "path", "text of a path"])
def test_a_server_takes_a_study_in_every_way_that_files_do(served, tmp_path, way):
    _, client, _ = served
    (file := tmp_path / "my~study.toml").write_text('formula = "y ~ a"')
    study = {
        "formula": "y ~ a",
        "settings": {"formula": "y ~ a"},
        "study": fedfit.Study(formula="y ~ a"),
        "path": file,
        "text of a path": str(file),
    }[way]
    data = {"a": table(0), "b": table(1)}
    assert client.fit(study).coef == pytest.approx(fedfit.fit(study, data).coef)
    assert client.describe(study).lines() == fedfit.describe(data, study).lines()


def test_table_1_waits_for_approval_and_is_stored(served, monkeypatch, tmp_path):
    api, client, links = served

    def undecided(request):
        raise Pending("b", "the steward has not decided yet")

    monkeypatch.setattr(links[1].site, "handle", undecided)
    at_once = api.post("/v1/describe", json={})
    assert (at_once.status_code, at_once.json()["code"]) == (424, "pending")
    id = client.submit({}, "describe", by_site=False).id
    assert wait_until(lambda: client.run(id).waiting)["b"].reason == "approval"
    assert client.cancel(id).state == "cancelled"
    monkeypatch.undo()
    client.resume(id)

    described, everyone = client.wait(id), pd.concat([table(0), table(1)])
    assert described.overall.numbers["y"].sd == pytest.approx(everyone.y.std())
    assert api.post("/v1/describe?by_site=false", json={}).json() == described.model_dump()
    run = client.runs().runs[0]
    assert (run.id, run.analysis, run.state) == (id, "describe", "finished")
    assert client.wait(client.rerun(id).id).sites == {}

    there = ["--server", client.url, "--token", ADMIN]
    assert operate("result", id, "--out", tmp_path / "t", *there) == f"{described}\n"
    assert (tmp_path / "t").read_text() == described.model_dump_json()
    printed = CliRunner().invoke(app, ["describe", "--no-by-site", "--csv", *there])
    assert printed.stdout == described.to_csv()
    assert operate("runs", *there).splitlines()[1].split()[-1] == "describe"


def resumed_table(folder, first, second):
    """Table 1, begun on sites of which the last goes away before its own column."""
    with closing(Coordinator(Settings(state=folder, outage_seconds=0), first)) as server:
        id = reaches(server, server.runs.submit(TableOne(study=STUDY), "ann").id, "stopped").id
    with closing(Coordinator(Settings(state=folder), second)) as server:
        server.runs.resume(id)
        run = reaches(server, id, "finished", "failed")
        return run.error or server.runs.result(id)


def three(answers=float("inf"), seed=2):
    return [FlakyLink("a", 0), FlakyLink("b", 1), FlakyLink("c", seed, answers)]


def test_a_resumed_table_keeps_each_sites_figures_in_its_own_column(tmp_path):
    first = three(answers=3)
    handle = first[0].site.handle

    def not_alone(request):
        if len(first[0].asked) > 3:
            raise Refused("a", "size: too few", Rule.SIZE)
        return handle(request)

    first[0].site.handle = not_alone
    sites = resumed_table(tmp_path, first, three()).sites
    assert sites["a"] is None
    means = [sites[name].numbers["y"].mean for name in "bc"]
    assert means == pytest.approx([table(1).y.mean(), table(2).y.mean()])


def test_a_resumed_table_does_not_mix_two_versions_of_the_data(tmp_path):
    assert "data changed" in resumed_table(tmp_path, three(answers=3), three(seed=5)).message


def test_one_site_under_two_names_is_refused(services):
    site = services.site("north", table_file(services.folder, 0), policy=POLICY)
    server, alias = start_server(services), site.url.replace("127.0.0.1", "localhost")
    with connect(server) as client:
        client.register("north", site.ready().url, TOKEN)
        client.register("north", site.url, TOKEN)
        for url in (site.url, f"{site.url}/", alias):
            with pytest.raises(Conflict, match="north and again are one site"):
                client.register("again", url, TOKEN)

        site.stop()  # so that only a run can find out
        client.register("again", alias, TOKEN)
        ids = [client.submit(STUDY, kind).id for kind in ("fit", "describe")]
        site.start()
        for id in ids:
            with pytest.raises(StudyError, match="again and north are one site"):
                client.wait(id)
        client.revoke("again")
        assert client.fit(STUDY).result.rows == len(table(0))
