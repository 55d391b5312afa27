"""Turns one request into the totals over sites, under masks wherever three sites offer them."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np

from fedfit_common.errors import FedfitError, SiteError, UnknownStudy
from fedfit_common.protocol import fixed_point, masking
from fedfit_common.protocol.envelope import Reply, Request, Sums
from fedfit_common.protocol.masking import Begin, Hello, Inventory, Masked, Member, Rehearse, Relay
from fedfit_common.schema import Indices
from fedfit_server.federation.broadcast import Broadcaster
from fedfit_server.federation.links.base import Link
from fedfit_server.federation.rounds import Totals, Traffic

MAX_RESTARTS = 3
MAX_CHECKS = 50
MAX_RELAYS = 5000


_checking = threading.Lock()


class Summation:
    """Serves one run. It holds nothing that it cannot ask the sites for again."""

    def __init__(self, broadcaster: Broadcaster) -> None:
        self.broadcaster = broadcaster
        self._members: dict[str, Member | None] = {}
        self._checks_first = False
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

    def _replies(self, links: Sequence[Link], request: Request) -> dict[str, Reply]:
        roster = self._roster(links, request.study)
        if not roster:
            return self._gather(links, request)
        request = request.model_copy(update={"roster": list(roster.values())})
        members = [link for link in links if link.name in roster]
        for _ in range(MAX_CHECKS):
            if self._checks_first:
                with _turn():
                    self._checks_first = self._check_jointly(members, request)
                    replies = self._gather(links, request)
            else:
                replies = self._gather(links, request)
            if not any(reply.inventory for reply in replies.values()):
                return replies
            self._checks_first = True
        raise FedfitError("other runs keep interrupting the sites' joint check; try again later")

    def _roster(self, links: Sequence[Link], study: str) -> dict[str, Member]:
        if len(links) < masking.MIN_SITES:
            return {}
        if strangers := [link for link in links if link.name not in self._members]:
            replies = self._gather(strangers, Request(study=study, step=Hello()))
            self._members |= {name: reply.member for name, reply in replies.items()}
        roster = {link.name: member for link in links if (member := self._members[link.name])}
        return roster if len(roster) >= masking.MIN_SITES else {}

    def _check_jointly(self, links: Sequence[Link], request: Request) -> bool:
        """Relay the totals by which sites judge their guards together. Did any site need that?"""
        replies = self._gather(links, request.model_copy(update={"step": Rehearse()}))
        inventories = [_part(name, reply.inventory) for name, reply in replies.items()]
        if not any(inventory.needs for inventory in inventories):
            return False
        step: Begin | Relay = _begin(request.roster, inventories)
        for number in range(1, MAX_RELAYS):
            replies = self._gather(links, Request(study=request.study, step=step))
            if not any(reply.masked for reply in replies.values()):
                return True
            shares = {name: _part(name, reply.masked) for name, reply in replies.items()}
            step = Relay(number=number, total=fixed_point.pack(_add_shares(shares)))
        raise FedfitError("the sites' joint check does not end")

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
    """A release by another run voids a joint check, so runs take turns. That only saves work, and
    so nobody waits long for a run that is itself waiting for a site."""
    taken = _checking.acquire(timeout=10)
    try:
        yield
    finally:
        if taken:
            _checking.release()


def _part[T](site: str, part: T | None) -> T:
    if part is None:
        raise SiteError(site, "it broke off the joint check of the guards")
    return part


def _begin(roster: list[Member], inventories: list[Inventory]) -> Begin:
    vectors = {key: n for inventory in inventories for key, n in inventory.vectors.items()}
    lacking = defaultdict(list)
    for member, inventory in zip(roster, inventories, strict=True):
        for key in vectors.keys() - inventory.vectors.keys() - set(inventory.forgotten):
            lacking[key].append(member.key)
    return Begin(
        needs=[inventory.needs for inventory in inventories],
        nonces=[inventory.nonce for inventory in inventories],
        sealed=inventories[0].sealed,
        rebuild=len({inventory.basis for inventory in inventories}) > 1,
        vectors=vectors,
        lacking=lacking,
        row_sets=sorted({key for inventory in inventories for key in inventory.row_sets}),
        columns=sorted({column for inventory in inventories for column in inventory.columns}),
    )


def _totals(replies: dict[str, Reply]) -> Totals:
    parts = {name: reply.sums for name, reply in replies.items() if not reply.masked}
    if shares := {name: reply.masked for name, reply in replies.items() if reply.masked}:
        parts[next(iter(shares))] = _unmask(shares)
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
    return Totals.model_construct(sums=sums, facts=facts)


def _alike(a: Sums, b: Sums) -> bool:
    return all(key in b and b[key].shape == value.shape for key, value in a.items())


def _add_shares(shares: dict[str, Masked]) -> Indices:
    (first, model), *others = shares.items()
    if not model.digits or len(model.digits) % (4 * model.limbs):
        raise SiteError(first, "its masked sums are malformed")
    total = fixed_point.unpack(model.digits, model.limbs)
    for name, share in others:
        if share.shapes != model.shapes or len(share.digits) != len(model.digits):
            raise SiteError(name, f"its sums differ in shape from those of site {first}")
        total += fixed_point.unpack(share.digits, model.limbs)
    return total


def _unmask(shares: dict[str, Masked]) -> list[Sums]:
    total, layout = _add_shares(shares), next(iter(shares.values())).shapes
    try:
        values = fixed_point.decode(total)
    except ValueError:
        cause = "the masks do not cancel: a site is missing, or was asked something else"
        raise FedfitError(cause) from None
    ends = np.cumsum(
        [math.prod(shape) for shapes in layout for shape in shapes.values()], dtype=int
    )
    pieces = iter(np.split(values, ends))
    return [{key: next(pieces).reshape(size) for key, size in sizes.items()} for sizes in layout]
