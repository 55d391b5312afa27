import math
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfit_client.data.arrays import Arrays
from fedfit_client.site import Site
from fedfit_common.errors import (
    DataError,
    FedfitError,
    Refused,
    SiteError,
    UnknownStudy,
    Unreachable,
)
from fedfit_common.protocol import fixed_point, wire
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.fitting import Hessian
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from tests.privacy.helpers import Sites, Tap, arrays, policy, sample, smooth

SMALL = (200, 200, 5)
"""The last site passes its guards only with the others."""

magnitudes = st.floats(1e-40, 1e54) | st.just(0.0)
numbers = st.builds(math.copysign, magnitudes, st.sampled_from([-1, 1]))


def unmasked(replies):
    shares = [fixed_point.unpack(r.masked.digits) for r in replies]
    return fixed_point.decode(sum(shares))[1:]


def last_replies(sites):
    return [link.seen[-1][1] for link in sites.links]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(numbers, min_size=1, max_size=50))
def test_fixed_point_sums_are_exact(values):
    packed = [fixed_point.pack(fixed_point.encode(np.array([v]))) for v in values]
    [total] = fixed_point.decode(sum(fixed_point.unpack(data) for data in packed))
    assert total == pytest.approx(math.fsum(values), rel=5e-16, abs=0)


def test_fifty_sites_with_huge_and_tiny_values_give_the_unmasked_totals():
    data = [sample(40, seed=seed) for seed in range(50)]
    data = [Arrays(x * [1e10, 1e-9, 1] + [1e12, 0, 0], y) for x, y in data]
    questions = [Hessian(), smooth(coef=[0, 1e9, 1])]
    masked, clear = Sites(data), Sites(data, masks=False)
    totals = [sites.open().exchange(questions).sums for sites in (masked, clear)]
    assert all(reply.masked and not reply.sums for reply in last_replies(masked))
    assert not any(reply.masked for reply in last_replies(clear))
    hessian = np.abs(totals[1][0]["hessian"])
    assert hessian.max() > 1e27 and hessian.min() < 1e-14
    for ours, theirs in zip(*totals, strict=True):
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-12)


def test_a_sum_too_large_to_mask_is_an_error():
    with pytest.raises(DataError, match="too large to mask"):
        Sites([Arrays(a.x * 1e60, a.y) for a in arrays(50, 50, 50)]).open()


def test_two_sites_do_not_mask_and_a_site_without_a_policy_joins_in_the_clear():
    two = Sites(arrays(50, 50))
    assert two.open().opened.sums[0]["rows"] == 100
    assert not any(reply.masked for reply in last_replies(two))
    mixed = Sites(arrays(50, 50, 50))
    mixed.links.append(Tap(Site("own", {"data": Arrays(*sample(7))})))
    assert mixed.open().opened.sums[0]["rows"] == 157
    assert [bool(reply.masked) for reply in last_replies(mixed)] == [True, True, True, False]


def test_no_part_of_the_shares_unmasks():
    sites = Sites(arrays(200, 200, 200, 200))
    total = sites.open().ask(smooth())
    shares = last_replies(sites)
    assert unmasked(shares)[0] == total["gradient"][0]
    for count in (1, 2, 3):
        with pytest.raises(ValueError, match="do not cancel"):
            unmasked(shares[:count])


@pytest.mark.parametrize("sizes", [(200, 200, 200), SMALL])
def test_losing_a_site_gives_no_total_and_no_clear_reply(sizes, monkeypatch):
    sites = Sites(arrays(*sizes))
    run, lost = sites.open(), Future()
    lost.set_exception(Unreachable("s1", "gone"))
    with monkeypatch.context() as patch, pytest.raises(Unreachable, match="s1"):
        patch.setattr(sites.links[1], "submit", lambda _: lost)
        run.ask(Hessian(at=smooth(bandwidth=3).at))
    assert not any(any(reply.sums) for link in sites.links for _, reply in link.seen)
    assert run.ask(Hessian())["hessian"][0] == sum(sizes)


def test_different_questions_to_different_sites_do_not_unmask():
    sites = Sites(arrays(200, 200, 200))
    sites.open().ask(smooth())
    other = (
        sites.links[0].seen[-1][0].model_copy(update={"questions": [smooth(0.5)], "evidence": None})
    )
    with pytest.raises(ValueError, match="do not cancel"):
        unmasked([sites.links[0].site.handle(other), *last_replies(sites)[1:]])


def test_a_server_notices_a_share_of_another_question():
    sites = Sites(arrays(200, 200, 200))
    run = sites.open()
    run.ask(smooth())
    stale = last_replies(sites)[0]
    sites.links[0].site.handle = lambda _: stale
    with pytest.raises(FedfitError, match="do not cancel"):
        run.ask(smooth(0.5))


def test_a_mask_hides_one_reply_only():
    sites, shares = Sites(arrays(200, 200, 200)), set()
    run = sites.open()
    for _ in range(3):
        run.ask(smooth())
        shares.add(last_replies(sites)[0].masked.digits)
    assert len(shares) == 3
    site, (*_, (earlier, _), (latest, reply)) = sites.links[0].site, sites.links[0].seen
    assert site.handle(latest).masked == reply.masked
    with pytest.raises(UnknownStudy, match="nonce"):
        site.handle(earlier)


def test_a_later_run_needs_no_greeting():
    sites = Sites(arrays(50, 50, 50))
    sites.open(), sites.open()
    assert sum(not request.questions for request, _ in sites.links[0].seen) == 1


def test_keys_can_be_pinned(tmp_path):
    data = arrays(50, 50, 50)
    keys = {link.name: link.site.status().key for link in Sites(data, tmp_path).links}
    sites = Sites(data, tmp_path, peers=keys)
    assert sites.open().opened.sums[0]["rows"] == 150
    sites.links[2].site = Site("s2", {"data": data[2]}, policy())
    with pytest.raises(Refused, match="masks: the key given for 's2'"):
        sites.open()


def test_a_roster_of_two_is_refused():
    sites = Sites(arrays(50, 50, 50))
    sites.open()
    request = sites.links[0].seen[-1][0]
    with pytest.raises(Refused, match="masks: "):
        sites.links[0].site.handle(
            request.model_copy(update={"roster": request.roster[:2], "nonce": "new"})
        )


def test_the_server_cannot_read_or_garble_the_evidence():
    sites = Sites(arrays(*SMALL))
    sites.open()
    with pytest.raises(ValueError, match="do not cancel"):
        fixed_point.decode(fixed_point.unpack(sites.links[0].seen[-1][0].evidence.total))

    site = sites.links[2].site
    handle = site.handle

    def garbled(request):
        if request.evidence:
            evidence = request.evidence.model_copy(update={"total": request.evidence.total[::-1]})
            request = request.model_copy(update={"evidence": evidence})
        return handle(request)

    site.handle = garbled
    with pytest.raises(SiteError, match="not that of all the sites"):
        sites.open()


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_every_step_survives_the_wire_and_being_sent_twice(encoding):
    def over_the_wire(message, kind):
        if encoding == "json":
            return kind.model_validate_json(message.model_dump_json())
        return wire.decode(kind, wire.encode(message))

    def twice(handle):
        def send(request):
            handle(over_the_wire(request, Request))
            return over_the_wire(handle(over_the_wire(request, Request)), Reply)

        return send

    sites = Sites(arrays(*SMALL))
    for link in sites.links[1:]:  # the first is hosted with the server
        link.site.handle = twice(link.site.handle)
    expected = Sites(arrays(*SMALL)).fit(quantile=0.5).estimates[0].coef
    np.testing.assert_array_equal(sites.fit(quantile=0.5).estimates[0].coef, expected)
    assert any(request.evidence for request, _ in sites.links[0].seen)


@pytest.mark.parametrize("moment", [1, 2, 3, 4, 7, 9])
@pytest.mark.parametrize("index", [0, 2])
def test_a_site_may_restart_at_any_step(index, moment, tmp_path):
    sites = Sites(arrays(*SMALL), tmp_path)
    link, calls = sites.links[index], []
    submit = link.submit

    def restarting(message):
        calls.append(message)
        if len(calls) == moment:
            sites.restart(index)
        return submit(message)

    link.submit = restarting
    result, expected = sites.fit(quantile=0.5), Sites(arrays(*SMALL)).fit(quantile=0.5)
    assert len(calls) > moment and len(result.rounds) == len(expected.rounds)
    np.testing.assert_array_equal(result.estimates[0].coef, expected.estimates[0].coef)


def test_a_restarted_server_carries_on_in_the_same_run():
    sites = Sites(arrays(*SMALL))
    run = sites.open()
    first = run.exchange([smooth(at) for at in (-1, 0, 1, 2)]).sums
    again = Federation(sites.links, run=run.run).exchange([smooth(0), smooth(0.5)]).sums
    np.testing.assert_array_equal(again[0]["gradient"], first[1]["gradient"])


def test_runs_at_once_all_finish():
    data, quantiles = arrays(1500, 1500, 5), (0.3, 0.4, 0.5, 0.6)
    links = Sites(data).links
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda q: fit(Federation(links), Study(quantile=q)), quantiles))
    for quantile, result in zip(quantiles, results, strict=True):
        expected = Sites(data).fit(quantile=quantile).estimates[0].coef
        np.testing.assert_array_equal(result.estimates[0].coef, expected)
