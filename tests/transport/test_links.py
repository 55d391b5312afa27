"""Whole fits over both kinds of connection, with real site processes that misbehave."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

from fedfit.cli import app
from fedfit.local import fit_local
from fedfit_client.data.arrays import Arrays
from fedfit_client.privacy.audit import Verification
from fedfit_common.errors import DataError, Refused, Unreachable
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.federation import Federation, Journal
from tests.support import fedfit, free_port
from tests.transport.rig import SHAPE, Coordinator, matrices, running

# The guards have their own tests. Here many studies must run on files that change.
POLICY = """columns = "all"
min_size = 1
max_leverage = 1
[standing_rule]"""
STUDY = Study(threshold=2.0, alpha=0.02)
DATA = {"rest": matrices(400, seed=1), "dialled": matrices(4000, seed=2)}

both = pytest.mark.parametrize("kind", DATA)


@pytest.fixture(scope="module")
def coordinator():
    return Coordinator(*DATA)


@pytest.fixture(scope="module")
def sites(module_services, coordinator):
    port, sites = free_port(), {}
    for name, data in DATA.items():
        np.savez(module_services.folder / f"{name}.npz", **data)
        enrol = ("--server", f"http://127.0.0.1:{port}", "--invitation", name)
        sites[name] = module_services.site(
            name, f"{name}.npz", *enrol, policy=POLICY, rest=name == "rest"
        )
    with running(coordinator.app, port):
        yield sites


@pytest.fixture
def run(sites, coordinator):
    def run(second_round=None, study=STUDY, timeouts=None, on_wait=None):
        """`second_round` is called just before the second fitting round, when `timeouts` begins."""
        broadcaster = Broadcaster(on_wait=on_wait)

        class Interrupting(Journal):
            fitted = 0

            def record(self, round, totals):
                self.fitted += round.phase == "fit"
                if second_round and round.phase == "fit" and self.fitted == 1:
                    broadcaster.timeouts = timeouts or broadcaster.timeouts
                    second_round()

        links = [coordinator.link(name) for name in sites]
        return fit(Federation(links, journal=Interrupting(), broadcaster=broadcaster), study)

    return run


def pooled(data=DATA):
    x, y = (np.concatenate([site[name] for site in data.values()]) for name in "Xy")
    return fit_local(STUDY, {"all": Arrays(x, y)}).estimates[0].coef


def assert_pooled(result, data=DATA):
    assert result.converged
    np.testing.assert_allclose(result.estimates[0].coef, pooled(data), atol=2e-3)


def test_many_runs_share_the_connections_and_reach_the_pooled_answer(run):
    with ThreadPoolExecutor(4) as threads:
        for result in threads.map(lambda _: run(), range(4)):
            assert_pooled(result)


def test_a_fitting_round_costs_the_same_few_bytes_whatever_the_rows(run, sites):
    before = len(list(Verification(sites["rest"].state)))
    result = run(study=Study())
    assert {"setup", "tuning", "fit"} <= {round.phase for round in result.rounds}
    assert sum("hessian" in round.questions for round in result.rounds) == 1
    vector = 8 * (1 + SHAPE[0] * SHAPE[1])
    fitting = [r for r in result.rounds if r.phase == "fit" and r.questions == ["gradient"]]
    assert fitting
    for round in fitting:
        small, large = round.sites["rest"], round.sites["dialled"]
        assert (small.sent, small.received) == (large.sent, large.received)
        assert vector < small.sent < 3 * vector + 400  # the point, its baseline and the centre
        assert vector < small.received < vector + 200
    logged = list(Verification(sites["rest"].state))[before:]
    assert [entry["bytes"] for entry in logged if entry["event"] == "reply"] == [
        round.sites["rest"].received for round in result.rounds
    ]


@both
def test_a_site_that_dies_is_named_and_one_that_returns_goes_on(run, sites, kind):
    with pytest.raises(Unreachable, match=f"site {kind}: .*gave up"):
        run(sites[kind].kill, timeouts=Timeouts(outage=0.3))
    sites[kind].start()
    undisturbed = run()

    waits = []
    result = run(lambda: (sites[kind].kill(), sites[kind].start()), on_wait=waits.append)
    assert waits[0][kind].reason == "outage"
    assert waits[-1] == {}
    assert len(result.rounds) == len(undisturbed.rounds)
    np.testing.assert_array_equal(result.estimates[0].coef, undisturbed.estimates[0].coef)


@both
def test_a_site_that_hangs_is_named_and_one_that_wakes_goes_on(run, sites, kind):
    def thaw(waits):
        if kind in waits:
            sites[kind].thaw()

    with pytest.raises(Unreachable, match=f"site {kind}: .*gave up"):
        run(sites[kind].freeze, timeouts=Timeouts(attempt=1.5, outage=1.5))
    sites[kind].thaw()
    assert_pooled(run(sites[kind].freeze, timeouts=Timeouts(attempt=0.3), on_wait=thaw))


@both
def test_a_run_keeps_its_version_of_a_file_and_the_next_sees_the_new_one(run, sites, kind):
    def save(data):
        np.savez(sites[kind].folder / f"{kind}.npz", **data)

    def reset():
        command = ["site", "reset", kind, "--reason", "new", "--state", str(sites[kind].state)]
        assert CliRunner().invoke(app, command).exit_code == 0

    changed = DATA[kind] | {"y": -DATA[kind]["y"]}
    try:
        assert_pooled(run(lambda: save(changed)))
        assert_pooled(run(), DATA | {kind: changed})
        with pytest.raises((DataError, Refused), match=f"site {kind}: .*data changed"):
            run(lambda: (save(DATA[kind]), sites[kind].restart()))
    finally:
        save(DATA[kind])
        reset()


def test_only_a_site_that_dials_keeps_its_token_in_the_clear(run, sites, coordinator):
    run()
    for name, site in sites.items():
        file = site.state / "credentials.json"
        assert (coordinator.tokens[name] in file.read_text()) == (name == "dialled")
        assert file.stat().st_mode & 0o077 == 0
        assert coordinator.tokens[name] not in site.log


def test_a_used_invitation_is_refused_in_plain_words(sites, tmp_path):
    arguments = sites["dialled"].arguments
    server = arguments[arguments.index("--server") + 1]
    file = sites["dialled"].folder / "dialled.npz"
    outcome = fedfit("site", "serve", file, "--server", server, "--invitation", "x", cwd=tmp_path)
    assert outcome.returncode == 1
    assert f"cannot enrol at {server}: unknown invitation" in outcome.stderr


def test_sites_stop_cleanly(run, sites):
    run()
    for site in sites.values():
        assert site.stop() == 0
        *_, last = log = Verification(site.state)
        assert (last["event"], log.faults) == ("stopped", [])
        assert last["hash"] in site.log
        assert "error" not in {json.loads(line)["level"] for line in site.log.splitlines()}
        site.start()
