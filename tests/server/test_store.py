"""The store, on SQLite and on a real PostgreSQL."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.exc import IntegrityError, NoResultFound, OperationalError

from fedfit_common.errors import Conflict, ServerError
from fedfit_common.protocol.service import Failure
from fedfit_common.protocol.status import Status
from fedfit_server.federation.rounds import Progress, Round, Totals, Traffic, Wait
from fedfit_server.service.records import RESUMABLE, Run, Usage
from fedfit_server.service.store import Store
from fedfit_server.service.store.site_store import Enrolment
from fedfit_server.service.store.tables import metadata, now
from tests.server.federation import STUDY, pooled
from tests.support import wait_until

NOTHING = Totals(sums=[])


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/store.db"
        return
    if not (server := os.environ.get("FEDFIT_TEST_POSTGRES")):
        pytest.skip("FEDFIT_TEST_POSTGRES names no PostgreSQL; .ci/postgres starts one")
    engine, schema = create_engine(server), f"test_{secrets.token_hex(8)}"
    with engine.begin() as connection:
        connection.execute(text(f"CREATE SCHEMA {schema}"))
    yield make_url(server).update_query_dict({"options": f"-csearch_path={schema}"})
    with engine.begin() as connection:
        connection.execute(text(f"DROP SCHEMA {schema} CASCADE"))
    engine.dispose()


@pytest.fixture
def store(url):
    store = Store(url)
    yield store
    store.close()


def add_run(store, state="running", name=""):
    run = Run(
        id=secrets.token_hex(6),
        state=state,
        study={"name": name},
        sites=["a", "b"],
        submitted_by="ann",
        version="1",
        created_at=now(),
    )
    store.runs.add(run)
    return run


def round_of(number):
    return Round(number, "fit", ["gradient"], 0.5, {"a": Traffic(0.25 * number, 2**31, 20)})


def test_migrations_build_the_tables_that_the_code_declares(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_store_from_a_newer_version_is_refused(store, url):
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ServerError, match="a newer fedfit"):
        Store(url)


def test_reopening_keeps_everything(store, url):
    run = add_run(store)
    store.runs.add_round(run.id, round_of(1), "digest", NOTHING)
    again = Store(url)
    assert again.runs.get(run.id) == run.model_copy(update={"rounds": 1})
    assert again.runs.rounds(run.id) == [round_of(1)]
    again.close()


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    arrays(float, array_shapes(min_dims=0), elements={"allow_nan": False, "allow_infinity": False}),
    st.text(),
)
def test_totals_and_text_come_back_exactly(store, array, name):
    run = add_run(store, name=name + "\0")
    store.runs.add_round(run.id, round_of(1), "d", Totals(sums=[{"x": array}], facts={name: {}}))
    request, totals = store.runs.totals(run.id, 1)
    assert (request, totals.facts) == ("d", {name: {}})
    assert totals.sums[0]["x"].shape == array.shape
    assert totals.sums[0]["x"].tobytes() == array.tobytes()
    assert store.runs.get(run.id).study == {"name": name + "\0"}


def test_a_round_cannot_be_stored_twice(store):
    run = add_run(store)
    for number in (1, 2):
        store.runs.add_round(run.id, round_of(number), "", NOTHING)
    with pytest.raises(IntegrityError):
        store.runs.add_round(run.id, round_of(2), "", NOTHING)
    used = Usage(rounds=2, seconds=0.75, last_seconds=0.5, sent=2**32, received=40)
    assert store.runs.usage(run.id) == {"a": used}
    assert store.runs.rounds(run.id, after=1) == [round_of(2)]
    assert [round.sites for round in store.runs.rounds(run.id, traffic=False)] == [{}, {}]


def test_progress_may_be_infinite(store):
    run, round = add_run(store), round_of(1)
    store.runs.add_round(run.id, round, "", NOTHING)
    round.progress.append(Progress(np.inf, None, np.float64(2), 3))
    store.runs.set_progress(run.id, round)
    assert store.runs.rounds(run.id) == [round]


def test_a_cancelled_run_stays_so_until_it_is_resumed(store):
    id = add_run(store).id
    waiting = {"a": Wait(reason="outage", cause="off", since=now(), until=now())}
    assert store.runs.move(id, "waiting", waiting=waiting)
    assert store.runs.get(id).waiting == waiting
    assert store.runs.move(id, "cancelled")
    assert not store.runs.move(id, "running")
    assert store.runs.get(id).ended_at
    assert store.runs.move(id, "queued", since=RESUMABLE)
    assert (store.runs.get(id).ended_at, store.runs.get(id).waiting) == (None, {})


def test_totals_are_kept_only_while_they_may_be_replayed(store):
    id, result = add_run(store).id, pooled(STUDY, [0])
    for round in result.rounds:
        store.runs.add_round(id, round, "", NOTHING)
    store.runs.move(id, "stopped", error=Failure(code="unreachable", message="off", site="a"))
    assert store.runs.get(id).error.site == "a"
    assert store.runs.totals(id, 1)
    store.runs.move(id, "converged", since=RESUMABLE, result=result.model_dump_json())
    assert store.runs.result(id) == result.model_dump_json()
    with pytest.raises(NoResultFound):
        store.runs.totals(id, 1)


def test_pages_run_from_the_newest(store):
    ids = [add_run(store, "failed" if i % 2 else "running").id for i in range(7)][::-1]
    page = store.runs.page(3, 2, ())
    assert ([run.id for run in page.runs], page.total) == (ids[2:5], 7)
    page = store.runs.page(2, 0, ["failed"])
    assert ([run.id for run in page.runs], page.total) == ([ids[1], ids[3]], 3)
    assert store.runs.counts() == {"failed": 3, "running": 4}


def test_many_threads_write_at_once(store):
    def write(_):
        id = add_run(store).id
        for number in range(1, 6):
            store.runs.add_round(id, round_of(number), "", NOTHING)
        return store.runs.usage(id)["a"].rounds

    with ThreadPoolExecutor(20) as threads:
        assert list(threads.map(write, range(20))) == [5] * 20


def test_a_revoked_token_is_not_found_and_keeps_its_name(store):
    secret = store.tokens.create("ann", "analyst")
    assert store.tokens.check(secret).name == "ann"
    store.tokens.revoke("ann")
    assert store.tokens.check(secret) is None
    with pytest.raises(Conflict, match="there is, or was"):
        store.tokens.create("ann", "analyst")


def test_enrolment_uses_up_the_invitation(store):
    store.sites.invite("late", "old", now() - timedelta(seconds=1))
    for digest in ("first", "second"):
        store.sites.invite("a", digest, now() + timedelta(hours=1))
    assert store.sites.invited() == {"second": "a"}
    store.sites.put(Enrolment("a", digest="token"))
    status = Status(name="a", version="1", datasets={"stays": {"age": "number"}})
    store.sites.note_contact("a", time := now(), status)
    assert store.sites.invited() == {}
    expected = Enrolment("a", digest="token", last_contact=time, status=status)
    assert store.sites.all() == [expected]


def test_a_bad_url_is_explained():
    with pytest.raises(ServerError, match="must look like"):
        Store("just words")


def test_deleting_a_run_leaves_nothing_of_it_and_all_of_the_others(store):
    result = pooled(STUDY, [0])
    stopped, finished, kept = (add_run(store).id for _ in range(3))
    for id in (stopped, finished, kept):
        store.runs.add_round(id, result.rounds[0], "asked", NOTHING)
    store.runs.move(finished, "converged", result=result.model_dump_json())
    store.runs.delete(stopped)
    store.runs.delete(finished)
    with store.engine.connect() as connection:
        left = {
            name: len(connection.execute(metadata.tables[name].select()).all())
            for name in ("runs", "rounds", "totals", "results")
        }
    assert left == {"runs": 1, "rounds": 1, "totals": 1, "results": 0}
    assert store.runs.get(kept).rounds == 1


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_a_second_server_is_kept_off_the_database(url):
    first = Store(url, alone=True)
    with pytest.raises(ServerError, match="another fedfit server is using it"):
        Store(url, alone=True)
    Store(url).close()  # as recover-admin does

    def opens():
        with suppress(ServerError):
            return Store(url, alone=True)

    first.close()  # as in an outage, during which another server starts
    second = wait_until(opens)
    with pytest.raises(OperationalError, match="another fedfit server"):
        first.ping()
    second.close()
