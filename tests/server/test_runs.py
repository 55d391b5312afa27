"""A run's life: waiting, stopping, resuming, and going on after a restart."""

import asyncio
from contextlib import ExitStack, closing

import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_allclose, assert_array_equal
from sqlalchemy.exc import OperationalError

from fedfit_common.errors import Conflict, NotFound, Refused, Rule, SettingsError, StudyError
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import Fit
from fedfit_server.service.app import create_app
from fedfit_server.service.coordinator import Coordinator, attempt
from fedfit_server.service.coordinator import scheduler as runs
from fedfit_server.service.settings import Settings
from fedfit_server.service.store import tables
from tests.server.federation import STUDY, FlakyLink, coefficients, pooled
from tests.support import wait_until

GONE_AFTER = 5


@pytest.fixture
def start(tmp_path):
    """Starts a coordinator on the test's state folder, after closing the one before."""
    with ExitStack() as stack:

        def start(links, **settings):
            stack.close()
            server = Coordinator(Settings(state=tmp_path, **settings), links)
            stack.enter_context(closing(server)).runs.start()
            return server

        yield start


def sites(answers=float("inf")):
    return [FlakyLink("a", 0), FlakyLink("b", 1, answers)]


def reaches(server, id, *states):
    wait_until(lambda: (run := server.runs.get(id)).state in states or not run.active, states)
    run = server.runs.get(id)
    assert run.state in states, run.error
    return run


def half_done(start):
    server = start(sites(GONE_AFTER))
    id = server.runs.submit(Fit(study=STUDY), "ann").id
    assert reaches(server, id, "waiting").rounds == GONE_AFTER
    return server, id


def assert_as_undisturbed(server, id):
    reaches(server, id, "converged")
    calm = reaches(server, server.runs.submit(Fit(study=STUDY), "ann").id, "converged")
    result, expected = server.runs.result(id), server.runs.result(calm.id)
    assert_array_equal(coefficients(result), coefficients(expected))
    assert [(r.number, r.questions, r.progress) for r in result.rounds] == [
        (r.number, r.questions, r.progress) for r in expected.rounds
    ]


def test_a_run_says_who_it_waits_for_and_goes_on_when_they_return(start):
    server = start(links := sites(GONE_AFTER))
    id = server.runs.submit(Fit(study=STUDY), "ann").id
    [(name, wait)] = reaches(server, id, "waiting").waiting.items()
    assert (name, wait.reason, wait.cause) == ("b", "outage", "it is switched off")
    assert (wait.until - wait.since).total_seconds() == pytest.approx(600)
    links[1].answers = float("inf")
    assert_as_undisturbed(server, id)


def test_past_its_limit_a_run_stops_and_can_be_resumed(start):
    server = start(links := sites(GONE_AFTER), outage_seconds=0.1)
    id = server.runs.submit(Fit(study=STUDY), "ann").id
    run = reaches(server, id, "stopped")
    assert (run.error.site, run.error.code, run.waiting) == ("b", "unreachable", {})
    with pytest.raises(Conflict, match="no result"):
        server.runs.result(id)
    links[1].answers = float("inf")
    assert server.runs.resume(id).error is None
    assert_as_undisturbed(server, id)


def test_a_cancelled_run_survives_a_restart_as_such_and_can_be_resumed(start):
    server, id = half_done(start)
    with pytest.raises(Conflict, match="cannot be resumed"):
        server.runs.resume(id)
    assert server.runs.cancel(id).state == "cancelled"
    server = start(sites())
    with pytest.raises(Conflict, match="its state is cancelled"):
        server.runs.cancel(id)
    server.runs.resume(id)
    assert_as_undisturbed(server, id)


def test_resuming_straight_after_cancelling_doubles_no_round(start):
    server = start(sites())
    id = server.runs.submit(
        Fit(study=Study(formula="y ~ a + b", quantile=(0.1, 0.5, 0.9))), "ann"
    ).id
    with pytest.raises(Conflict, match="its state is converged"):
        while True:
            seen = server.runs.cancel(id).rounds
            server.runs.resume(id)
            wait_until(lambda seen=seen: (r := server.runs.get(id)).rounds > seen or not r.active)
    numbers = [round.number for round in server.runs.result(id).rounds]
    assert numbers == list(range(1, len(numbers) + 1))


def test_after_a_restart_stored_rounds_are_not_asked_again(start):
    _, id = half_done(start)
    server = start(links := sites())
    rounds = reaches(server, id, "converged").rounds
    assert links[0].asked[0].questions[0].kind == "open"  # to check the data's version
    assert len(links[0].asked) == 1 + rounds - GONE_AFTER
    assert_as_undisturbed(server, id)


def test_data_that_changed_while_the_server_was_down_ends_the_run(start):
    _, id = half_done(start)
    server = start([FlakyLink("a", 0), FlakyLink("b", 2)])
    assert "site b: its data changed" in reaches(server, id, "failed").error.message


def test_another_version_does_not_replay(start, monkeypatch):
    _, id = half_done(start)
    monkeypatch.setattr(attempt, "__version__", "99")
    server = start(links := sites())
    assert "and this is 99" in reaches(server, id, "failed").error.message
    assert links[0].asked == []


def test_a_replay_that_takes_another_turn_is_stopped(start):
    server, id = half_done(start)
    with server.store.engine.begin() as connection:
        connection.execute(tables.totals.update().filter_by(number=4).values(request="other"))
    server = start(sites())
    assert "round 4 now asks something other" in reaches(server, id, "failed").error.message


def test_an_outage_of_the_database_only_delays_a_run(start, monkeypatch):
    server = start(sites())
    add_round, failures = server.store.runs.add_round, []

    def lose_the_reply_once(id, round, *rest):
        add_round(id, round, *rest)
        if round.number == 4:
            failures.append(round)
            monkeypatch.undo()
            raise OperationalError("COMMIT", None, OSError("connection lost"))

    monkeypatch.setattr(server.store.runs, "add_round", lose_the_reply_once)
    assert_as_undisturbed(server, server.runs.submit(Fit(study=STUDY), "ann").id)
    assert len(failures) == 1


def test_going_on_without_a_site_is_a_new_study_that_names_who_took_part(start):
    server, id = half_done(start)
    for without, cause in [(["x"], "took no part"), (["a", "b"], "at least one site")]:
        with pytest.raises(StudyError, match=cause):
            server.runs.rerun(id, "bob", without)
    run = reaches(server, server.runs.rerun(id, "bob", ["b"]).id, "converged")
    result = server.runs.result(run.id)
    assert (run.rerun_of, run.submitted_by, result.sites) == (id, "bob", ["a"])
    assert_allclose(coefficients(result), coefficients(pooled(STUDY, [0])))
    assert server.runs.get(id).state == "waiting"
    assert server.runs.rerun(id, "bob").study == server.runs.get(id).study  # so approvals hold


def test_a_run_that_did_not_converge_has_its_own_state(start):
    server = start(sites())
    id = server.runs.submit(Fit(study=STUDY.model_copy(update={"max_rounds": 1})), "ann").id
    reaches(server, id, "unconverged")
    assert not server.runs.result(id).converged


def test_a_wrong_study_fails_with_the_cause_and_a_crash_without_it(start, monkeypatch):
    server = start(sites())
    run = reaches(
        server, server.runs.submit(Fit(study=Study(formula="y ~ weight")), "ann").id, "failed"
    )
    assert "site a" in run.error.message and "weight" in run.error.message
    with pytest.raises(StudyError, match="no site c is enrolled; the sites are a, b"):
        server.runs.submit(Fit(study=STUDY.model_copy(update={"sites": ("c",)})), "ann")
    with pytest.raises(NotFound):
        server.runs.get("\0")
    monkeypatch.setattr(Fit, "run", lambda *_: {}["a secret"])
    run = reaches(server, server.runs.submit(Fit(study=STUDY), "ann").id, "failed")
    assert "KeyError" in run.error.message and "secret" not in run.error.message


def test_runs_beyond_the_limit_queue(start):
    server = start(links := sites(), max_runs=1)
    links[0].gate.clear()
    first, second, third = (server.runs.submit(Fit(study=STUDY), "ann").id for _ in range(3))
    reaches(server, first, "running")
    states = server.runs.get(second).state, server.runs.cancel(third).state
    server.runs.resume(third)
    links[0].gate.set()
    assert states == ("queued", "cancelled")
    for id in (first, second, third):
        reaches(server, id, "converged")


def test_the_queue_is_bounded_for_each_analyst_and_for_all(start, monkeypatch):
    monkeypatch.setattr(runs, "MAX_ACTIVE_EACH", 1)
    monkeypatch.setattr(runs, "MAX_ACTIVE", 2)
    server = start(sites(0))
    paused = server.runs.cancel(server.runs.submit(Fit(study=STUDY), "ann").id)
    wait_until(lambda: not server.runs._unfinished())
    server.runs.submit(Fit(study=STUDY), "ann")
    with pytest.raises(Conflict, match="ann has 1 runs"):
        server.runs.resume(paused.id)
    server.runs.submit(Fit(study=STUDY), "bob")
    with pytest.raises(Conflict, match="2 runs are queued"):
        server.runs.submit(Fit(study=STUDY), "cat")


def test_only_a_run_that_has_ended_can_be_deleted(start):
    server, id = half_done(start)
    with pytest.raises(Conflict, match="cancel it first"):
        server.runs.delete(id, "admin")
    server.runs.delete(server.runs.cancel(id).id, "admin")
    with pytest.raises(NotFound):
        server.runs.resume(id)


def test_a_refusal_that_the_method_worked_round_is_replayed(start):
    def refusing_once(answers):
        link = FlakyLink("b", 1, answers)
        handle = link.site.handle

        def guarded(request):
            if any(question.kind == "lattice" for question in request.questions):
                raise Refused("b", "exposure: one row would take all the weight", Rule.EXPOSURE)
            return handle(request)

        link.site.handle = guarded
        return [FlakyLink("a", 0), link]

    # The standard errors are refused, and the held-out errors come a round later.
    fit = Fit(study=STUDY.model_copy(update={"holdout": 0.2}))
    server = start(refusing_once(float("inf")))
    calm = reaches(server, server.runs.submit(fit, "ann").id, "converged")
    server = start(refusing_once(calm.rounds - 1))
    id = reaches(server, server.runs.submit(fit, "ann").id, "waiting").id
    assert server.store.runs.totals(id, calm.rounds - 1)[1].refusal[0] == "b"

    server = start(sites())  # these would not refuse, so only the replay can take that turn
    assert reaches(server, id, "converged").rounds == calm.rounds
    assert_array_equal(*(coefficients(server.runs.result(run)) for run in (id, calm.id)))
    assert server.runs.usage(id)["a"].rounds == calm.rounds - 1
    browser = TestClient(create_app(server))
    browser.post("/dashboard/login", data={"token": server.tokens.create("eve", "read-only")})
    assert browser.get(f"/dashboard/runs/{id}").text.count('<tr id="round-') == calm.rounds
    assert browser.get(f"/dashboard/runs/{id}/report.html").is_success


def test_following_gives_every_round_with_its_final_progress(start):
    server = start(sites())
    id = server.runs.submit(Fit(study=STUDY), "ann").id

    async def follow():
        return [update async for update in server.runs.follow(id)]

    updates = asyncio.run(follow())
    latest = {round.number: round for update in updates for round in update.rounds}
    assert updates[-1].run.state == "converged"
    assert list(latest.values()) == server.runs.result(id).rounds


def test_the_state_folder_is_private_and_serves_one_server(start, tmp_path):
    server = start(sites())
    secret = (tmp_path / "admin.token").read_text().strip()
    assert server.tokens.check(secret).role == "admin"
    for file in [tmp_path / "admin.token", *tmp_path.glob("server.db*")]:
        assert file.stat().st_mode & 0o077 == 0
        assert file.name == "admin.token" or secret.encode() not in file.read_bytes()
    with pytest.raises(SettingsError, match="is using"):
        Coordinator(Settings(state=tmp_path))
    assert [token.name for token in start(sites()).tokens.all()] == ["admin"]
