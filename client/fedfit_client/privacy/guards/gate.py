"""Takes an admitted study's request through the guards, and masks its reply."""

from collections.abc import Container, Iterable

import numpy as np

from fedfit_client.privacy.admission import check_consent
from fedfit_client.privacy.digests import digest
from fedfit_client.privacy.guards.draft import Draft
from fedfit_client.privacy.guards.exposure import exposures
from fedfit_client.privacy.guards.joint import JointCheck
from fedfit_client.privacy.guards.ledger import Ledger
from fedfit_client.privacy.guards.objection import Objection
from fedfit_client.privacy.masks import Keyring, Masks
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State
from fedfit_client.runs import Run
from fedfit_client.statistics.release import Release
from fedfit_common.errors import BadRequest, UnknownStudy
from fedfit_common.labels import listing
from fedfit_common.protocol import fixed_point
from fedfit_common.protocol.envelope import Facts, Question, Reply, Request, Sums
from fedfit_common.protocol.masking import Begin, Masked, Member, Need, Relay, hessian_limit
from fedfit_common.protocol.setup import Open, TableQuestion
from fedfit_common.study.definition import Study


class Gate:
    def __init__(self, name: str, served: Container[str], policy: Policy, state: State) -> None:
        self._served = served
        self._name = name
        self._policy = policy
        self._state = state
        self._ledgers: dict[str, Ledger] = {}
        self.keyring = Keyring(state.secret, policy.peers)

    def member(self, run: Run) -> Member | None:
        if not self._policy.masks:
            return None
        return Member.model_construct(name=self._name, key=self.keyring.public, salt=run.salt)

    def reply(self, run: Run, request: Request, answers: Iterable[Release]) -> Reply:
        assert run.proposal is not None
        if isinstance(request.step, Begin | Relay):
            return self._advance(run, request.step)
        masks = self._masks(run, request)
        # With a column for each site, masks no longer hide whose sums are whose.
        jointly = masks is not None and not run.proposal.site_effects
        audience = sorted(m.key for m in request.roster) if jointly else [self.keyring.public]
        ledger = self._ledger(run, run.proposal.dataset)
        opens = isinstance(request.questions[0], Open)
        subject = digest("" if opens else run.plan_id, *request.questions)
        key = digest(subject, *audience)
        if not all(isinstance(question, Open | TableQuestion) for question in request.questions):
            self._check_opened(run, ledger, audience)

        check, run.check = run.check, None
        if request.step or not (check and check.passed and check.draft.key == key):
            check = None
        if check and check.draft.is_current(ledger):
            draft, basis = check.draft, check.basis
        else:
            draft, basis = Draft(run, key, audience, ledger, self._policy), None
            objections = self._judge(draft, run.proposal.study, request.questions, answers)
            if objections and not jointly:
                raise Objection(next(iter(objections.values())))
            if masks and (objections or request.step):
                run.check = JointCheck(draft, masks)
                sums: list[Sums] = [{} for _ in draft.sums]
                return Reply.model_construct(sums=sums, inventory=run.check.inventory())

        if opens:
            draft.facts |= self._limits(run.proposal.study, int(draft.sums[0]["rows"]), jointly)
            run.openings[key] = next(iter(draft.objections().values()), None)
        reply = _released(draft, masks, subject)
        if check:
            ledger.cover([cover for cover in check.covers if cover.key != self.keyring.public])
        if not draft.repeats and (draft.fitting or draft.row_sets):
            ledger.enter(draft.entry(), draft.trial, basis)
        elif basis:
            ledger.joint = basis
        return reply

    def _judge(
        self, draft: Draft, study: Study, questions: list[Question], answers: Iterable[Release]
    ) -> dict[Need, str]:
        """Work the reply out, and say what this site alone has against it."""
        for question in questions:
            check_consent(question, study)
        ledger, counts = draft.ledger, self._policy.max_leverage < 1 and not draft.repeats
        if counts and len(ledger.probes - {draft.key}) >= self._policy.max_probes:
            raise Objection(
                "probing: so many questions were refused, or came close to it, that the answers "
                "could locate a row. Ask the steward about a reset"
            )
        with np.errstate(all="ignore"):  # the draft refuses what is not finite
            for question, release in zip(questions, answers, strict=True):
                draft.add(question, release)
        _check_cover(draft)
        objections = {} if draft.repeats else draft.objections()
        if counts and objections:
            ledger.probe(draft.key)
        elif counts and draft.bounds_for_free:
            ledger.probe(f"passed {draft.key}")
        return objections

    def _check_opened(self, run: Run, ledger: Ledger, audience: list[str]) -> None:
        """The guards on a design's rows and columns were passed at Open, for that audience."""
        opened = {key: cause for key, cause in run.openings.items() if key in ledger.entries}
        if not opened:
            raise UnknownStudy(self._name, "the study is not open")
        if all(opened.values()) and all(ledger.entries[k].audience != audience for k in opened):
            raise Objection(next(iter(opened.values())))

    def _advance(self, run: Run, step: Begin | Relay) -> Reply:
        check, run.check = run.check, None  # a check that fails is over
        if check is None:
            raise UnknownStudy(self._name, "no joint check is under way")
        share = check.advance(step)
        run.check = check
        return Reply.model_construct(sums=[], masked=share)

    def _masks(self, run: Run, request: Request) -> Masks | None:
        own = self.member(run)
        if own is None or not request.roster:
            if request.step:
                raise BadRequest("a joint check needs masks")
            return None
        if run.masks is None or run.masks.roster != request.roster:
            if own not in request.roster:
                raise UnknownStudy(self._name, "the roster lacks this site's present key and salt")
            run.masks = Masks(self.keyring, request.roster, own)
        return run.masks

    def _ledger(self, run: Run, dataset: str) -> Ledger:
        if dataset not in self._ledgers or self._ledgers[dataset].was_reset():
            self._ledgers[dataset] = Ledger(self._state, dataset, self._policy.max_leverage)
        ledger = self._ledgers[dataset]
        if ledger.version not in (None, run.version):
            raise Objection(
                "refreshed: the data changed after sums of it were released, and new sums would "
                "show how. Start a new run once the steward has used `fedfit site reset`"
            )
        for other in exposures(self._state) if ledger.version is None else ():
            twin = run.version and other.version == run.version
            if other.replies and (twin or other.dataset not in self._served):
                raise Objection(
                    f"refreshed: this may be the data set {other.dataset!r} under a new name. The "
                    "steward can serve it under its old name, or use `fedfit site reset`"
                )
        return ledger

    def _limits(self, study: Study, rows: int, jointly: bool) -> Facts:
        """Under masks the site keeps its size to itself, unless a method must choose an anchor."""
        share = self._policy.max_reply_share
        if jointly and study.method == "newton":
            return {"reply_share": share}
        rows *= rows >= self._policy.min_size
        return {"rows": rows, "hessian_limit": hessian_limit(rows, share)}


def _check_cover(draft: Draft) -> None:
    """Totals without a site, subtracted from those with it, are that site's own sums."""
    needed = [c for c in draft.ledger.covers if draft.fitting or (c.rows and draft.row_sets)]
    absent = sorted({cover.name for cover in needed if cover.key not in draft.audience})
    if absent and not draft.repeats:
        raise Objection(
            f"cover: sums of {listing(absent)} were safe only when added to this site's, and these "
            "sums could be subtracted. Include those sites, or ask the stewards about a reset"
        )


def _released(draft: Draft, masks: Masks | None, subject: str) -> Reply:
    if masks is None:
        return Reply.model_construct(sums=draft.sums, facts=draft.facts)
    flat = [value.ravel() for sums in draft.sums for value in sums.values()]
    numbers = masks.hide(np.concatenate([np.zeros(0), *flat]), fixed_point.WIDE, subject)
    shapes = [{name: list(value.shape) for name, value in sums.items()} for sums in draft.sums]
    masked = Masked.model_construct(
        digits=fixed_point.pack(numbers), limbs=fixed_point.WIDE, shapes=shapes
    )
    return Reply(sums=[{} for _ in shapes], facts=draft.facts, masked=masked)
