"""Wraps a mechanism, so that the server can read only totals over sites.

With its sums each site sends the evidence of its guards. One that is in doubt holds its sums
back. The server then returns the total of the evidence, and all sites answer again in its light.
The first site adds a pad to that total, which only the sites can remove.
"""

import secrets
from functools import lru_cache
from typing import Any

import numpy as np

from fedfit_client.data.dataset import Dataset, Limits
from fedfit_client.digests import digest
from fedfit_client.privacy.masks import Keyring, Masks
from fedfit_client.privacy.mechanisms.base import JointSession, Mechanism, Review, Statistics
from fedfit_client.runs import Run
from fedfit_common.errors import BadRequest, UnknownStudy
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.masking import Evidence, Member, Share
from fedfit_common.study.definition import Study

MAX_SUBJECTS = 2**14
"""Under one salt, since each must be remembered."""


class Masked:
    def __init__(self, inner: Mechanism[JointSession], site: str, keyring: Keyring) -> None:
        self._inner, self._site, self._keyring = inner, site, keyring
        self.key = keyring.public
        self._renew()

    def offer(self, name: str, dataset: Dataset) -> Dataset:
        return self._inner.offer(name, dataset)

    def session(self) -> MaskedSession:
        return MaskedSession(self._inner.session(), self)

    def masks(self, roster: list[Member], subject: str) -> Masks:
        """For a subject that is new, so that no mask hides two things."""
        if len(self._subjects) >= MAX_SUBJECTS:
            self._renew()
        if self.member not in roster or hash(subject) in self._subjects:
            raise UnknownStudy(
                self._site, "the roster lacks this site's salt, or the nonce is used"
            )
        self._subjects.add(hash(subject))
        return self._masks(tuple(roster))

    def _renew(self) -> None:
        salt = secrets.token_hex(32)
        self.member = own = Member.model_construct(name=self._site, key=self.key, salt=salt)
        self._masks = lru_cache(8)(lambda roster: Masks(self._keyring, list(roster), own))
        self._subjects = set[int]()


class MaskedSession:
    def __init__(self, inner: JointSession, site: Masked) -> None:
        self._inner, self._site = inner, site
        self._subject = ""
        self._masks: Masks
        self._replies: dict[bytes, Reply] = {}
        """On that subject, by the evidence that came with the request."""

    @property
    def limits(self) -> Limits:
        return self._inner.limits

    @property
    def remarks(self) -> dict[str, Any]:
        return self._inner.remarks

    def member(self) -> Member:
        return self._site.member

    def begin(self, study: Study, name: str, dataset: Dataset) -> Dataset:
        return self._inner.begin(study, name, dataset)

    def admit(self, request: Request) -> None:
        self._inner.admit(request)

    def release(self, run: Run, request: Request, statistics: Statistics) -> Reply:
        if not request.roster:
            return self._inner.release(run, request, statistics)
        subject = digest(request.nonce, run.plan_id, *request.questions)
        if subject != self._subject or request.roster != self._masks.roster:
            self._subject, self._replies = "", {}
            self._masks = self._site.masks(request.roster, subject)
            if request.evidence:
                raise UnknownStudy(run.site, "the exchange that this evidence belongs to is over")
            audience = [member.key for member in request.roster]
            self._review = self._inner.review(run, request, statistics, audience)
            self._subject = subject
        given = request.evidence.total if request.evidence else b""
        if given not in self._replies:
            if given and any(self._replies):
                raise BadRequest("the evidence of an exchange comes once")
            self._replies[given] = _reply(self._masks, self._review, subject, request.evidence)
        return self._replies[given]


def _reply(masks: Masks, review: Review, subject: str, evidence: Evidence | None) -> Reply:
    if evidence is None:
        own = masks.hide(review.evidence, digest(subject, "evidence"), padded=True)
        evidence = Evidence.model_construct(total=own, sealed=masks.sealed)
        if review.doubtful:
            return Reply.model_construct(sums=[], evidence=evidence)
        reply = review.conclude(None)
    elif review.outdated:
        return Reply.model_construct(sums=[])
    else:
        total = masks.read(evidence, digest(subject, "evidence"))
        if len(total) != len(review.evidence):
            raise BadRequest("the relayed evidence is not that of this request")
        reply, subject, evidence = review.conclude(total), digest(subject, "again"), None
    flat = [value.ravel() for sums in reply.sums for value in sums.values()]
    shapes = [{name: list(value.shape) for name, value in sums.items()} for sums in reply.sums]
    digits = masks.hide(np.concatenate([[reply.cover], *flat]), subject)
    masked = Share.model_construct(digits=digits, shapes=shapes)
    return Reply.model_construct(sums=[], facts=reply.facts, masked=masked, evidence=evidence)
