"""Takes an admitted study's request through the guards, and masks its reply."""

import secrets
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

import numpy as np

from fedfit_client.privacy.admission import check_consent
from fedfit_client.privacy.approval import Proposal
from fedfit_client.privacy.digests import digest
from fedfit_client.privacy.guards.candidate import Candidate
from fedfit_client.privacy.guards.exposure import exposures
from fedfit_client.privacy.guards.joint import JointCheck
from fedfit_client.privacy.guards.ledger import Ledger
from fedfit_client.privacy.guards.levels import Levels
from fedfit_client.privacy.masks import Keyring, Masks
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State
from fedfit_client.release import Release
from fedfit_client.runs import Run
from fedfit_common.errors import BadRequest, Refused, Rule, UnknownStudy
from fedfit_common.labels import listing
from fedfit_common.protocol import fixed_point
from fedfit_common.protocol.envelope import Facts, Question, Reply, Request, Sums
from fedfit_common.protocol.masking import Begin, Masked, Member, Need, Relay, hessian_limit
from fedfit_common.protocol.setup import Open, TableQuestion
from fedfit_common.study.definition import Study


@dataclass
class Progress:
    """How far one run has come through the guards."""

    salt: str = field(default_factory=lambda: secrets.token_hex(32))
    openings: dict[str, Refused | None] = field(default_factory=dict)
    """The replies to Open that left, and why each could not have left this site alone."""
    levels: Levels | None = None
    masks: Masks | None = None
    check: JointCheck | None = None


class Gate:
    """What all runs of a site share."""

    def __init__(self, name: str, served: Container[str], policy: Policy, state: State) -> None:
        self._served = served
        self._name = name
        self._policy = policy
        self._state = state
        self._ledgers: dict[str, Ledger] = {}
        self.keyring = Keyring(state.secret, policy.peers)

    def member(self, own: Progress) -> Member | None:
        if not self._policy.masks:
            return None
        return Member.model_construct(name=self._name, key=self.keyring.public, salt=own.salt)

    def reply(
        self,
        run: Run,
        own: Progress,
        proposal: Proposal,
        request: Request,
        answers: Iterable[Release],
    ) -> Reply:
        if isinstance(request.step, Begin | Relay):
            return self._advance(own, request.step)
        masks = self._masks(own, request)
        # With a column for each site, masks no longer hide whose sums are whose.
        jointly = masks is not None and not proposal.site_effects
        audience = sorted(m.key for m in request.roster) if jointly else [self.keyring.public]
        ledger = self._ledger(run, proposal.dataset)
        opens = isinstance(request.questions[0], Open)
        subject = digest("" if opens else run.plan_id, *request.questions)
        key = digest(subject, *audience)
        if not all(isinstance(question, Open | TableQuestion) for question in request.questions):
            self._check_opened(own, ledger, audience)

        check, own.check = own.check, None
        if request.step or not (check and check.passed and check.candidate.key == key):
            check = None
        if check and check.candidate.is_current(ledger):
            candidate, basis = check.candidate, check.basis
        else:
            candidate, basis = Candidate(run, own.levels, key, audience, ledger, self._policy), None
            refusals = self._judge(candidate, proposal.study, request.questions, answers)
            own.levels = candidate.levels
            if refusals and not jointly:
                raise next(iter(refusals.values()))
            if masks and (refusals or request.step):
                own.check = JointCheck(candidate, masks)
                sums: list[Sums] = [{} for _ in candidate.sums]
                return Reply.model_construct(sums=sums, inventory=own.check.inventory())

        if opens:
            candidate.facts["guarded"] = True
            candidate.facts |= self._limits(proposal.study, int(candidate.sums[0]["rows"]), jointly)
            own.openings[key] = next(iter(candidate.refusals().values()), None)
        reply = _released(candidate, masks, subject)
        if check:
            ledger.cover([cover for cover in check.covers if cover.key != self.keyring.public])
        if not candidate.repeats and (candidate.fitting or candidate.row_sets):
            ledger.enter(candidate.entry(), candidate.trial, basis)
        elif basis:
            ledger.joint = basis
        return reply

    def _judge(
        self,
        candidate: Candidate,
        study: Study,
        questions: list[Question],
        answers: Iterable[Release],
    ) -> dict[Need, Refused]:
        """Work the reply out, and say what this site alone has against it."""
        for question in questions:
            check_consent(question, study)
        ledger, counts = candidate.ledger, self._policy.max_leverage < 1 and not candidate.repeats
        if counts and len(ledger.probes - {candidate.key}) >= self._policy.max_probes:
            raise Refused.by(
                Rule.PROBING,
                "so many questions were refused, or came close to it, that the answers "
                "could locate a row. Ask the steward about a reset",
            )
        with np.errstate(all="ignore"):  # the candidate refuses what is not finite
            for question, release in zip(questions, answers, strict=True):
                candidate.add(question, release)
        _check_cover(candidate)
        refusals = {} if candidate.repeats else candidate.refusals()
        if counts and refusals:
            ledger.probe(candidate.key)
        elif counts and candidate.bounds_for_free:
            ledger.probe(f"passed {candidate.key}")
        return refusals

    def _check_opened(self, own: Progress, ledger: Ledger, audience: list[str]) -> None:
        """The guards on a design's rows and columns were passed at Open, for that audience."""
        opened = {key: cause for key, cause in own.openings.items() if key in ledger.entries}
        if not opened:
            raise UnknownStudy(self._name, "the study is not open")
        if all(opened.values()) and all(ledger.entries[k].audience != audience for k in opened):
            raise next(filter(None, opened.values()))

    def _advance(self, own: Progress, step: Begin | Relay) -> Reply:
        check, own.check = own.check, None  # a check that fails is over
        if check is None:
            raise UnknownStudy(self._name, "no joint check is under way")
        share = check.advance(step)
        own.check = check
        return Reply.model_construct(sums=[], masked=share)

    def _masks(self, progress: Progress, request: Request) -> Masks | None:
        own = self.member(progress)
        if own is None or not request.roster:
            if request.step:
                raise BadRequest("a joint check needs masks")
            return None
        if progress.masks is None or progress.masks.roster != request.roster:
            if own not in request.roster:
                raise UnknownStudy(self._name, "the roster lacks this site's present key and salt")
            progress.masks = Masks(self.keyring, request.roster, own)
        return progress.masks

    def _ledger(self, run: Run, dataset: str) -> Ledger:
        if dataset not in self._ledgers or self._ledgers[dataset].was_reset():
            self._ledgers[dataset] = Ledger(self._state, dataset, self._policy.max_leverage)
        ledger = self._ledgers[dataset]
        if ledger.version not in (None, run.version):
            raise Refused.by(
                Rule.REFRESHED,
                "the data changed after sums of it were released, and new sums would "
                "show how. Start a new run once the steward has used `fedfit site reset`",
            )
        for other in exposures(self._state) if ledger.version is None else ():
            twin = run.version and other.version == run.version
            if other.replies and (twin or other.dataset not in self._served):
                raise Refused.by(
                    Rule.REFRESHED,
                    f"this may be the data set {other.dataset!r} under a new name. The "
                    "steward can serve it under its old name, or use `fedfit site reset`",
                )
        return ledger

    def _limits(self, study: Study, rows: int, jointly: bool) -> Facts:
        """Under masks the site keeps its size to itself, unless a method must choose an anchor."""
        share = self._policy.max_reply_share
        if jointly and study.method == "newton":
            return {"reply_share": share}
        rows *= rows >= self._policy.min_size
        return {"rows": rows, "hessian_limit": hessian_limit(rows, share)}


def _check_cover(candidate: Candidate) -> None:
    """Totals without a site, subtracted from those with it, are that site's own sums."""
    needed = [
        c for c in candidate.ledger.covers if candidate.fitting or (c.rows and candidate.row_sets)
    ]
    absent = sorted({cover.name for cover in needed if cover.key not in candidate.audience})
    if absent and not candidate.repeats:
        raise Refused.by(
            Rule.COVER,
            f"sums of {listing(absent)} were safe only when added to this site's, and these "
            "sums could be subtracted. Include those sites, or ask the stewards about a reset",
        )


def _released(candidate: Candidate, masks: Masks | None, subject: str) -> Reply:
    if masks is None:
        return Reply.model_construct(sums=candidate.sums, facts=candidate.facts)
    flat = [value.ravel() for sums in candidate.sums for value in sums.values()]
    numbers = masks.hide(np.concatenate([np.zeros(0), *flat]), fixed_point.WIDE, subject)
    shapes = [{name: list(value.shape) for name, value in sums.items()} for sums in candidate.sums]
    masked = Masked.model_construct(
        digits=fixed_point.pack(numbers), limbs=fixed_point.WIDE, shapes=shapes
    )
    return Reply(sums=[{} for _ in shapes], facts=candidate.facts, masked=masked)
