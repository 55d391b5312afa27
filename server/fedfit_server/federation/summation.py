"""Turns one request into the totals over sites, under masks wherever three sites offer them."""

import math
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from fedfit_common.errors import FedfitError, SiteError, UnknownStudy
from fedfit_common.protocol import fixed_point, masking
from fedfit_common.protocol.envelope import Reply, Request, Sums
from fedfit_common.protocol.masking import Evidence, Member, Share
from fedfit_common.schema import Indices
from fedfit_server.federation.broadcast import Broadcaster
from fedfit_server.federation.links.base import Link
from fedfit_server.federation.rounds import Totals, Traffic

MAX_RESTARTS = 3
MAX_ATTEMPTS = 50


_checking = threading.Lock()
_known = WeakKeyDictionary[Link, Member]()
"""From earlier runs, which saves the next one an exchange."""


class Summation:
    """Serves one run. It holds nothing that it cannot ask the sites for again."""

    def __init__(self, broadcaster: Broadcaster) -> None:
        self.broadcaster = broadcaster
        self._members: dict[str, Member | None] = {}
        self._traffic: dict[str, Traffic] = {}

    def total(self, links: Sequence[Link], request: Request) -> tuple[Totals, dict[str, Traffic]]:
        self._traffic = {link.name: Traffic(0, 0, 0) for link in links}
        restarts = 0
        while True:
            try:
                return _totals(self._replies(links, request)), self._traffic
            except UnknownStudy:  # the site restarted, so it masks with a new salt
                restarts += 1
                if not any(self._members.values()) or restarts > MAX_RESTARTS:
                    raise
                self._members = {}
                for link in links:
                    _known.pop(link, None)

    def _replies(self, links: Sequence[Link], request: Request) -> dict[str, Reply]:
        roster = self._roster(links, request.study)
        if not roster:
            return self._gather(links, request)
        members = [link for link in links if link.name in roster]
        for attempt in range(MAX_ATTEMPTS):
            fresh = {"roster": list(roster.values()), "nonce": secrets.token_hex(16)}
            request = request.model_copy(update=fresh | {"evidence": None})
            with _turn() if attempt else nullcontext():
                replies = self._gather(links, request)
                if not all(replies[name].masked for name in roster):
                    evidence = _evidence({name: replies[name] for name in roster})
                    replies |= self._gather(
                        members, request.model_copy(update={"evidence": evidence})
                    )
            if all(replies[name].masked for name in roster):
                return replies
        raise FedfitError("other runs keep interrupting the sites' joint check; try again later")

    def _roster(self, links: Sequence[Link], study: str) -> dict[str, Member]:
        if len(links) < masking.MIN_SITES:
            return {}
        self._members = {
            link.name: own for link in links if (own := _known.get(link))
        } | self._members
        if strangers := [link for link in links if link.name not in self._members]:
            replies = self._gather(strangers, Request(study=study))
            self._members |= {name: reply.member for name, reply in replies.items()}
            _known.update({link: own for link in strangers if (own := self._members[link.name])})
        roster = {link.name: member for link in links if (member := self._members[link.name])}
        return roster if len(roster) >= masking.MIN_SITES else {}

    def _gather(self, links: Sequence[Link], request: Request) -> dict[str, Reply]:
        responses = self.broadcaster.gather(links, request)
        for name, response in responses.items():
            traffic = self._traffic[name]
            traffic.seconds += response.seconds
            traffic.sent += response.sent
            traffic.received += response.received
        return {name: response.reply for name, response in responses.items()}


@contextmanager
def _turn() -> Iterator[None]:
    """Another run's new rows void a joint check, so those voided take turns. That only saves work,
    so nobody waits long for a run that is itself waiting for a site."""
    taken = _checking.acquire(timeout=10)
    try:
        yield
    finally:
        if taken:
            _checking.release()


def _evidence(replies: dict[str, Reply]) -> Evidence:
    shares = {}
    for name, reply in replies.items():
        if reply.evidence is None:
            raise SiteError(name, "it broke off the joint check of the guards")
        shares[name] = reply.evidence
    total = _add({name: Share.model_construct(digits=own.total) for name, own in shares.items()})
    return Evidence(total=fixed_point.pack(total), sealed=next(iter(shares.values())).sealed)


def _totals(replies: dict[str, Reply]) -> Totals:
    clear = {name: reply for name, reply in replies.items() if not reply.masked}
    if shares := {name: reply.masked for name, reply in replies.items() if reply.masked}:
        clear[next(iter(shares))] = _unmask(shares)
    parts = {name: reply.sums for name, reply in clear.items()}
    (first, sums), *others = parts.items()
    for name, more in others:
        if len(more) != len(sums) or not all(map(_alike, sums, more, strict=True)):
            raise SiteError(name, f"its sums differ in shape from those of site {first}")
        sums = [{key: a[key] + b[key] for key in a} for a, b in zip(sums, more, strict=True)]
    facts = {name: dict(reply.facts) for name, reply in replies.items() if reply.facts}
    for said in facts.values():
        if "reply_share" in said:  # under masks the limit follows from all rows, which only we know
            share = cast(float, said["reply_share"])
            said["hessian_limit"] = masking.hessian_limit(float(sums[0]["rows"]), share)
    return Totals.model_construct(
        sums=sums, facts=facts, cover=sum(r.cover for r in clear.values())
    )


def _alike(a: Sums, b: Sums) -> bool:
    return all(key in b and b[key].shape == value.shape for key, value in a.items())


def _add(shares: dict[str, Share]) -> Indices:
    (first, model), *others = shares.items()
    if not model.digits or len(model.digits) % (4 * fixed_point.LIMBS):
        raise SiteError(first, "its masked sums are malformed")
    total = fixed_point.unpack(model.digits)
    for name, share in others:
        if share.shapes != model.shapes or len(share.digits) != len(model.digits):
            raise SiteError(name, f"its sums differ in shape from those of site {first}")
        total += fixed_point.unpack(share.digits)
    return total


def _unmask(shares: dict[str, Share]) -> Reply:
    total, layout = _add(shares), next(iter(shares.values())).shapes
    try:
        values = fixed_point.decode(total)
    except ValueError:
        cause = "the masks do not cancel: a site is missing, or was asked something else"
        raise FedfitError(cause) from None
    ends = np.cumsum(
        [math.prod(shape) for shapes in layout for shape in shapes.values()], dtype=int
    )
    pieces = iter(np.split(values[1:], ends))
    sums = [{key: next(pieces).reshape(size) for key, size in sizes.items()} for sizes in layout]
    return Reply.model_construct(sums=sums, cover=float(values[0]))
