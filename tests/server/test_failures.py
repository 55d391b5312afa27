"""Real processes, struck in the middle of a run, still give the undisturbed run's answer."""

import json
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fedfit_common.errors import Conflict, SiteError
from fedfit_server.federation.federation import Journal
from tests.server.federation import (
    ADMIN,
    POLICY,
    STUDY,
    coefficients,
    connect,
    operate,
    pooled,
    start_server,
    table,
    table_file,
    wait_online,
)
from tests.server.relay import Relay
from tests.support import PATIENCE, TOKEN, wait_until

# One group, so that under xdist these share their processes.
pytestmark = pytest.mark.xdist_group("failures")

FAULTS = ("kill server", "kill site", "freeze site", "cut connection")


class Turnstile:
    """Counts the chunks that come to a relay, and holds up all beyond a limit."""

    def __init__(self):
        self.count, self._limit = 0, math.inf
        self._changed = threading.Condition()

    def __call__(self):
        with self._changed:
            self.count = number = self.count + 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: number <= self._limit, PATIENCE)

    def follow(self):
        """Held up too, but not counted: an HTTP message comes in one chunk or in two."""
        with self._changed:
            self._changed.wait_for(lambda: self.count <= self._limit, PATIENCE)

    def allow(self, limit):
        with self._changed:
            self._limit = limit
            self._changed.notify_all()

    @contextmanager
    def holding(self, limit, start):
        self.count = 0
        self.allow(limit)
        try:
            started = start()
            with self._changed:
                assert self._changed.wait_for(lambda: self.count > limit, PATIENCE)
            yield started
        finally:
            self.allow(math.inf)


class Seen(Journal):
    def __init__(self):
        self.rounds = {}

    def update(self, round):
        self.rounds[round.number] = round


@pytest.fixture(scope="module")
def world(module_services):
    """Sites `rest` and `dialled` are reached through relays; `direct` makes the sums masked."""
    services, wire = module_services, Turnstile()
    files = [table_file(services.folder, seed) for seed in range(3)]
    sites = {"rest": services.site("rest", files[0], policy=POLICY)}
    env = {"FEDFIT_SERVER_HEARTBEAT_SECONDS": "600"}
    server = start_server(services, "--attempt-seconds", 3, env=env)
    with (
        connect(server) as client,
        closing(Relay(sites["rest"].port, wire.follow)) as to_site,
        closing(Relay(server.port, wire)) as to_server,
    ):
        for name, file, url in [
            ("dialled", files[1], to_server.url),
            ("direct", files[2], server.url),
        ]:
            joining = ["--server", url, "--invitation", client.invite(name).code]
            sites[name] = services.site(name, file, *joining, policy=POLICY)
        client.register("rest", to_site.url, TOKEN)
        wait_online(client, sites.values())
        calm = client.fit(STUDY).result
        wire.count = 0
        client.fit(STUDY)  # a repeat, as in the tests, needs no joint checks and so fewer chunks
        relays = {"rest": to_site, "dialled": to_server}
        yield SimpleNamespace(
            server=server,
            client=client,
            sites=sites,
            relays=relays,
            wire=wire,
            calm=calm,
            chunks=wire.count,
        )


def halfway(world):
    return world.wire.holding(world.chunks // 2, lambda: world.client.submit(STUDY).id)


def assert_undisturbed(world, result):
    assert_array_equal(coefficients(result), coefficients(world.calm))
    assert [(r.number, r.questions, r.progress) for r in result.rounds] == [
        (r.number, r.questions, r.progress) for r in world.calm.rounds
    ]


def test_the_undisturbed_run_gives_the_pooled_answer(world):
    assert world.calm.guarded and world.calm.sites == ["dialled", "direct", "rest"]
    assert_allclose(coefficients(world.calm), coefficients(pooled(STUDY, range(3))), atol=1e-3)


@pytest.mark.parametrize(
    "trial", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 20))]
)
def test_a_fault_at_a_random_moment_changes_nothing(world, trial):
    rng, client, seen = random.Random(trial), world.client, Seen()
    fault, name = FAULTS[trial % 4], ("rest", "dialled")[(trial + trial // 4) % 2]
    victim = world.server if fault == "kill server" else world.sites[name]
    with ThreadPoolExecutor() as threads:
        last = world.chunks - 3  # the run moves freely when struck, but cannot begin its last round
        with world.wire.holding(rng.randrange(last), lambda: client.submit(STUDY).id) as id:
            following = threads.submit(client.wait, id, seen)
            assert client.run(id).active
            world.wire.allow(last)
            time.sleep(rng.uniform(0, 0.03))
            if fault == "cut connection":
                world.relays[name].cut()
            elif fault == "freeze site":
                victim.freeze()
            else:
                victim.kill()
        try:
            if fault in ("kill site", "freeze site"):
                wait_until(lambda: (w := client.run(id).waiting.get(name)) and w.reason == "outage")
        finally:  # the later tests need the victim back
            if fault == "freeze site":
                victim.thaw()
            elif fault != "cut connection":
                victim.start().ready()
        result = following.result(PATIENCE).result
    assert_undisturbed(world, result)
    assert list(seen.rounds.values()) == result.rounds


def test_table_one_comes_from_all_sites(world):
    described = world.client.describe(STUDY)
    everyone = pd.concat(map(table, range(3)))
    assert described.overall.numbers["y"].mean == pytest.approx(everyone.y.mean())
    assert described.sites["rest"].numbers["a"].sd == pytest.approx(table(0).a.std())


def test_a_clean_shutdown_leaves_the_run_to_the_next_start(world):
    with halfway(world) as id:
        events = world.client.follow(id)
        next(events)
        assert world.server.stop() == 0
    lines = [json.loads(line) for line in world.server.log.splitlines()]
    assert lines[-1]["message"] == "stopped"
    assert not [line for line in lines if line["level"] == "error"]
    assert ADMIN not in world.server.log and TOKEN not in world.server.log
    world.server.start().ready()
    assert [update.run.state for update in events][-1] == "converged"
    assert_undisturbed(world, world.client.result(id))


def test_the_operator_cancels_resumes_and_lists_from_the_command_line(world, tmp_path):
    def run(*arguments):
        return operate(*arguments, "--server", world.server.url, "--token", ADMIN)

    with halfway(world) as id:
        run("cancel", id)
    assert run("runs").splitlines()[1].split()[:2] == [id, "cancelled"]
    world.client.resume(id)
    assert "Intercept" in run("result", id, "--out", tmp_path / "model.json")
    with pytest.raises(Conflict):
        world.client.cancel(id)
    wait_online(world.client, world.sites.values())  # the server was restarted just now
    assert [line.split()[:3] for line in run("sites").splitlines()[1:]] == [
        ["dialled", "online", "dial-in"],
        ["direct", "online", "dial-in"],
        ["rest", "online", world.relays["rest"].url],
    ]


def test_revoking_a_site_stops_its_run_until_it_is_enrolled_again(world):
    with halfway(world) as id:
        world.client.revoke("rest")
    with pytest.raises(SiteError, match=f"site rest: .*revoked.*run {id} can be resumed"):
        world.client.wait(id)
    world.client.register("rest", world.relays["rest"].url, TOKEN)
    world.client.resume(id)
    assert_undisturbed(world, world.client.wait(id).result)
