"""The joint check: sites judge a reply by all their rows together, and keep the totals secret.

Left open, the inner products of a refused weight vector would tell the server the very row that
the refusal protects. So the first site adds a pad that only the sites can remove.
"""

import secrets
from collections.abc import Generator
from typing import Literal

import numpy as np

from fedfit_client.privacy.digests import digest
from fedfit_client.privacy.guards import joint_basis
from fedfit_client.privacy.guards.basis import widen
from fedfit_client.privacy.guards.candidate import Candidate
from fedfit_client.privacy.guards.joint_basis import JointBasis
from fedfit_client.privacy.guards.ledger import Cover
from fedfit_client.privacy.guards.sizes import Tally
from fedfit_client.privacy.masks import Masks, stream
from fedfit_common.errors import BadRequest, Refused, Rule
from fedfit_common.protocol import fixed_point
from fedfit_common.protocol.masking import MAX_HISTORY, Begin, Inventory, Masked, Relay
from fedfit_common.schema import Array

MAX_COUNTS = 2**22

# Masked sums still resolve a vector this short, but its length can no longer scale it.
_SHORTEST = 1e-45


class JointCheck:
    def __init__(self, candidate: Candidate, masks: Masks) -> None:
        self.candidate = candidate
        self.passed = False
        self.covers: list[Cover] = []
        self.basis: JointBasis | None = None
        self._masks = masks
        self._needs = {} if candidate.repeats else candidate.refusals()
        if "exposure" in self._needs:  # that is asked anyway, and more would tell of small counts
            self._needs.pop("sizes", None)
        self._nonce = secrets.token_hex(32)
        self._number = -1
        self._share: Masked | None = None
        entries = {candidate.key: candidate.entry()} | candidate.ledger.entries
        self._entries = {key: entry for key, entry in entries.items() if len(entry.coordinates)}
        self._counts = {key: len(entry.coordinates) for key, entry in self._entries.items()}
        self._base = candidate.ledger.joint
        missed = candidate.key in self._base.keys and not candidate.repeats
        if missed or self._base.audience != set(candidate.audience):
            self._base = JointBasis()

    def inventory(self) -> Inventory:
        return Inventory.model_construct(
            needs=list(self._needs),
            nonce=self._nonce,
            sealed=[] if self._masks.index else self._masks.seal(self._nonce),
            basis=self._base.name,
            vectors=self._counts,
            forgotten=self.candidate.ledger.forgotten,
            row_sets=self.candidate.earlier_row_sets(),
            columns=self.candidate.columns(),
        )

    def advance(self, step: Begin | Relay) -> Masked | None:
        """This site's share of the next total. A step that is sent again gets the same answer."""
        number = 0 if isinstance(step, Begin) else step.number
        if number == self._number + 1 and not self.passed:
            try:
                if isinstance(step, Begin):
                    self._steps = self._exchange(step)
                    self._share = next(self._steps)
                else:
                    self._share = self._steps.send(step.total)
            except StopIteration:
                self._share, self.passed = None, True
            self._number = number
        elif number != self._number:
            raise BadRequest("the steps of the joint check are out of order")
        return self._share

    def _exchange(self, begin: Begin) -> Generator[Masked, bytes]:
        """Masks each share of `_judge`, and unmasks each total for it."""
        self._verify(begin)
        pad = self._masks.unseal(begin.sealed, begin.nonces[0])
        context = digest(self.candidate.key, begin)
        judge = self._judge(begin, context)
        limbs: Literal[6, 12] = fixed_point.WIDE
        share = next(judge)
        while True:
            numbers = self._masks.hide(share.ravel(), limbs, context)
            padding = stream(pad, context, numbers)
            digits = fixed_point.pack(numbers if self._masks.index else numbers + padding)
            relayed = yield Masked.model_construct(digits=digits, limbs=limbs)
            try:
                total = fixed_point.decode(fixed_point.unpack(relayed, limbs) - padding)
            except ValueError:
                raise BadRequest("the relayed total is not that of all the sites") from None
            try:
                share = judge.send(total.reshape(share.shape))
            except StopIteration:
                return
            limbs, context = fixed_point.NARROW, digest(context)

    def _verify(self, begin: Begin) -> None:
        own, roster = self._masks.index, self._masks.roster
        if not (
            len(begin.nonces) == len(begin.needs) == len(roster)
            and (begin.nonces[own], begin.needs[own]) == (self._nonce, list(self._needs))
            and self._counts.items() <= begin.vectors.items()
            and set(self.candidate.earlier_row_sets()) <= set(begin.row_sets)
            and set(self.candidate.columns()) <= set(begin.columns)
        ):
            raise BadRequest("the joint check does not match this site's inventory")
        counts = len(begin.row_sets) * len(begin.columns)
        if sum(begin.vectors.values()) > MAX_HISTORY or counts > MAX_COUNTS:
            raise Refused.by(
                Rule.EXPOSURE,
                "the sites have released too much to check it jointly. "
                "Their stewards can reset their records",
            )

    def _judge(self, begin: Begin, name: str) -> Generator[Array, Array]:
        """Yields this site's shares, and is sent the totals."""
        candidate, roster = self.candidate, self._masks.roster
        self.covers = [
            Cover(key=member.key, name=member.name, rows="rows" in needs)
            for member, needs in zip(roster, begin.needs, strict=True)
            if needs
        ]
        base = JointBasis() if begin.rebuild else self._base
        exposure = any("exposure" in needs for needs in begin.needs)
        keys = [key for key in begin.vectors if key not in base.keys] if exposure else []
        parts = [widen(self._part(key, begin), candidate.trial.rank) for key in keys]
        vectors = np.vstack([np.zeros((0, candidate.trial.rank)), *parts])
        if not begin.vectors.keys().isdisjoint(candidate.ledger.forgotten):
            # Without its old weights, this site's new ones would look like cover that they are not.
            if "exposure" in self._needs:
                raise Refused.by(
                    Rule.EXPOSURE,
                    "this site's record was reset, but not the other sites'. Ask their "
                    "stewards to reset too",
                )
            vectors[:] = 0
        lengths = np.hypot.reduce(vectors, axis=1, initial=0)

        tallies = candidate.row_tallies(begin.row_sets, begin.columns) + candidate.tallies
        amounts = [tally.amounts * self._counts_for_others(tally) for tally in tallies]
        totals = yield np.concatenate([*amounts, lengths])
        *counts, scales = np.split(totals, np.cumsum([len(part) for part in amounts]))
        for tally, count in zip(tallies, counts, strict=True):
            if self._needs and (cause := tally.refusal(count)):
                raise cause
        if not exposure:
            return

        if "exposure" in self._needs and ((lengths > 0) & (scales < _SHORTEST)).any():
            raise self._needs["exposure"]
        old = widen(base.vectors, candidate.trial.rank)
        basis = yield from joint_basis.extend(old, vectors / np.maximum(scales, _SHORTEST)[:, None])
        leverage = widen(base.leverage, len(candidate.trial.leverage)).copy()
        for vector in basis[len(old) :]:
            leverage += candidate.trial.combine(vector) ** 2
        if "exposure" in self._needs and (cause := candidate.overexposed(leverage)):
            raise cause
        self.basis = JointBasis(
            frozenset(candidate.audience), name, base.keys | {*keys}, basis, leverage
        )

    def _part(self, key: str, begin: Begin) -> Array:
        """Of a reply's vectors. If a site of its audience never gave it, nobody could read it."""
        entry = self._entries.get(key)
        if entry is None or not set(entry.audience).isdisjoint(begin.lacking.get(key, ())):
            return np.zeros((begin.vectors[key], 0))
        return entry.coordinates

    def _counts_for_others(self, tally: Tally) -> bool:
        """Sums once released without a site can be subtracted, so they hide it no more."""
        ledger, leaning = self.candidate.ledger, {cover.key for cover in self.covers}
        if ledger.circle is not None and not leaning <= ledger.circle:
            return False
        if not tally.of_rows:
            return True
        own = {rows.bits for rows in self.candidate.row_sets}
        return all(
            leaning <= set(entry.audience)
            for entry in ledger.entries.values()
            if any(rows.bits in own for rows in entry.row_sets)
        )
