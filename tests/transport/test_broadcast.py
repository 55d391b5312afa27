from concurrent.futures import Future

import pytest

from fedfit_common.errors import Cancelled, Pending, Refused, Unreachable
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.fitting import Hessian
from fedfit_server.federation import broadcast
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.base import Response

REQUEST = Request(study="run", questions=[Hessian()])
ANSWER, SILENCE = Response(Reply(sums=[{}]), 0), None


class Scripted:
    """Plays its outcomes in turn, and the last one for ever."""

    def __init__(self, name, *outcomes):
        self.name, self.outcomes, self.futures = name, outcomes, []

    def submit(self, message):
        outcome = self.outcomes[min(len(self.futures), len(self.outcomes) - 1)]
        self.futures.append(future := Future())
        if outcome is ANSWER:
            future.set_result(ANSWER)
        elif outcome is not SILENCE:
            future.set_exception(outcome(self.name, "why"))
        return future


def test_only_the_failing_site_is_asked_again_and_the_wait_is_announced():
    heard = []
    links = [Scripted("b", Unreachable, Unreachable, Pending, ANSWER), Scripted("a", ANSWER)]
    assert list(Broadcaster(on_wait=heard.append).gather(links, REQUEST)) == ["b", "a"]
    assert [len(link.futures) for link in links] == [4, 1]
    reasons = [{site: wait.reason for site, wait in waits.items()} for waits in heard]
    assert reasons == [{"b": "outage"}, {"b": "approval"}, {}]
    assert (heard[1]["b"].until - heard[1]["b"].since).total_seconds() == Timeouts().approval


@pytest.mark.parametrize(
    ("outcome", "timeouts", "error", "cause"),
    [
        (Unreachable, Timeouts(outage=0.2), Unreachable, "why"),
        (SILENCE, Timeouts(attempt=0.02, outage=0.2), Unreachable, "no reply in 0.02 s"),
        (Pending, Timeouts(approval=0.2), Pending, "why"),
    ],
)
def test_no_wait_is_endless(outcome, timeouts, error, cause):
    away = Scripted("away", outcome)
    with pytest.raises(error, match=f"site away: {cause} .gave up after"):
        Broadcaster(timeouts).gather([Scripted("here", ANSWER), away], REQUEST)
    assert len(away.futures) < 8  # backs off
    assert all(future.done() for future in away.futures)


def test_a_refusal_ends_the_round_without_waiting_for_the_others():
    silent, refusing = Scripted("silent", SILENCE), Scripted("strict", Refused)
    with pytest.raises(Refused, match="site strict"):
        Broadcaster().gather([silent, refusing], REQUEST)
    assert len(refusing.futures) == 1
    assert silent.futures[0].cancelled()


def test_all_are_asked_at_once_and_a_slow_round_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(broadcast, "SLOW_SECONDS", 0)
    heard = []
    broadcaster = Broadcaster(on_wait=lambda waits: (heard.append(waits), broadcaster.cancel()))
    with pytest.raises(Cancelled):
        broadcaster.gather([Scripted("a", SILENCE), Scripted("b", SILENCE)], REQUEST)
    assert {site: wait.reason for site, wait in heard[0].items()} == {"a": "slow", "b": "slow"}
    assert heard[-1] == {}


def test_a_federation_with_no_operator_waits_for_no_steward():
    with pytest.raises(Pending):
        Federation([Scripted("rehearsal", Pending, ANSWER)]).ask(Hessian())
