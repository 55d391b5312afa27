"""For a served site: the steward admits each study, and the guards judge each reply."""

from dataclasses import replace
from functools import partial
from typing import Any

from fedfit_client.data.dataset import Dataset, Limits
from fedfit_client.data.figures import Tabulation
from fedfit_client.digests import digest
from fedfit_client.privacy.admission import Admission, check_consent, hidden_fault
from fedfit_client.privacy.approval import Proposal
from fedfit_client.privacy.guards import legacy
from fedfit_client.privacy.guards.answers import Answer, Opened
from fedfit_client.privacy.guards.criteria import Criteria
from fedfit_client.privacy.guards.identities import Identities
from fedfit_client.privacy.guards.intervals import Intervals, RiskAnswer, needs_intervals
from fedfit_client.privacy.guards.review import Part, Review, Setting
from fedfit_client.privacy.guards.tables import Table
from fedfit_client.privacy.guards.window import Entry, Window
from fedfit_client.privacy.mechanisms.base import Note, Statistics
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State
from fedfit_client.runs import Run
from fedfit_client.statistics.base import Statistic
from fedfit_client.statistics.cox import RiskSetSums
from fedfit_common.errors import Refused, Rule, UnknownStudy
from fedfit_common.labels import fold
from fedfit_common.protocol.envelope import Facts, Reply, Request
from fedfit_common.protocol.masking import hessian_limit
from fedfit_common.protocol.setup import Open, TableQuestion
from fedfit_common.protocol.survival import LifeTable
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan


class Guarded:
    def __init__(self, site: str, key: str, policy: Policy, state: State, note: Note) -> None:
        self.site, self.key, self.policy, self.state = site, key, policy, state
        self.admission = Admission(site, policy, state, note)
        self.window = Window(state)
        self.identities = Identities(state)

    def offer(self, name: str, dataset: Dataset) -> Dataset:
        listed = self.policy.columns
        return dataset.restrict(None if listed == "all" else listed, self.policy.id_of(name))

    def session(self) -> GuardedSession:
        return GuardedSession(self)


class GuardedSession:
    def __init__(self, site: Guarded) -> None:
        self.limits = Limits(site.policy.min_size, site.policy.max_levels)
        self._site = site
        self._proposal: Proposal | None = None
        self._plan: Plan | None = None
        self._admitted = self._exact = False
        self._opened: dict[str, Opened] = {}
        """By audience."""
        self._intervals: dict[str, Intervals] = {}
        self._review: Review | None = None
        self._subject, self._written = "", set[str]()

    @property
    def remarks(self) -> dict[str, Any]:
        covered = {"covered": True} if self._review and self._review.covered else {}
        return {"approval": self._proposal.short_id if self._proposal else None} | covered

    def member(self) -> None:
        return None

    def begin(self, study: Study, name: str, dataset: Dataset) -> Dataset:
        site = self._site
        self._proposal = proposal = site.admission.propose(study, name, dataset)
        self._criteria = Criteria(proposal, site.policy, site.state)
        self._patients = partial(site.identities.patients, name, dataset)
        dataset = dataset.restrict(proposal.columns)
        self._doubt = self._criteria.excess()
        if self._criteria.indicators and site.policy.standing_rule:
            self._doubt = self._doubt or hidden_fault(study, dataset, site.site)
        return dataset

    def admit(self, request: Request) -> None:
        assert self._proposal is not None
        study, site = self._proposal.study, self._site
        for question in request.questions:
            if isinstance(question, Open):
                self._plan = self._plan or question.plan
                changed = question.plan != self._plan or question.plan.study != study
            else:
                changed = isinstance(question, TableQuestion) and question.study != study
            if changed:
                raise Refused.by(Rule.FROZEN, "a run keeps its study and plan. Start a new run")
        self._exact = site.admission.admit(self._proposal, self._doubt) == "exact"
        for question in request.questions:
            check_consent(question, study)
        if not self._admitted:
            self._criteria.enter()
            site.identities.enter(self._proposal.dataset)
            legacy.adopt(site.window, self._proposal.dataset, self._patients)
            self._admitted = True

    def release(self, run: Run, request: Request, statistics: Statistics) -> Reply:
        review = self.review(run, request, statistics, [self._site.key])
        return review.conclude(review.evidence)

    def review(
        self, run: Run, request: Request, statistics: Statistics, audience: list[str]
    ) -> Review:
        assert self._proposal is not None
        site, self._review = self._site, None
        subject = digest(*sorted(audience), *request.questions)
        if subject != self._subject or len(audience) == 1:
            self._subject, self._written = subject, set()
        setting = Setting(
            site.policy,
            site.window,
            self._proposal.dataset,
            [*map(fold, self._proposal.columns)],
            self._criteria,
            self._exact,
            self._patients,
            digest(site.key),
            digest(*sorted(audience)),
            len(audience),
            self._written,
        )
        parts, fresh = list[Part](), list[Entry]()
        for question, statistic in zip(request.questions, statistics, strict=True):
            if isinstance(statistic, Tabulation):
                parts.append(Table(setting, statistic))
            elif isinstance(question, Open):
                facts = run.facts | self._facts(len(run.opened.ids), len(audience) > 1)
                opened = Opened(setting, run.opened, question.plan, statistic, facts)
                self._opened[setting.audience] = opened
                parts.append(opened)
            elif isinstance(question, LifeTable) or needs_intervals(question):
                parts.append(self._over_time(run, setting, statistic, fresh))
            else:
                parts.append(Answer(setting, statistic, self._opening(run, setting).parts, fresh))
        self._review = Review(setting, parts)
        return self._review

    def _over_time(
        self, run: Run, setting: Setting, statistic: Statistic[Any], fresh: list[Entry]
    ) -> Part:
        """Only rounded times enter a sum that is kept apart by time."""
        assert self._plan is not None
        opened, question = self._opening(run, setting), statistic.question
        opening, intervals = opened.parts[0], self._intervals.get(setting.audience)
        if isinstance(question, LifeTable):
            if intervals and intervals.question != question:
                raise Refused.by(Rule.FROZEN, "a run keeps its intervals of time. Start a new run")
            self._intervals[setting.audience] = Intervals(setting, opening, self._plan, question)
            return self._intervals[setting.audience]
        if intervals is None or intervals.design is not opening.design:
            raise UnknownStudy(run.site, "the study's times are not rounded yet")
        if isinstance(statistic, RiskSetSums):
            return RiskAnswer(setting, statistic, opening, intervals, fresh)
        return Answer(setting, statistic, opened.parts, fresh)

    def _opening(self, run: Run, setting: Setting) -> Opened:
        """A design that passed among many sites must pass again before this one answers alone."""
        opened = self._opened.get(setting.audience)
        if opened is None and self._plan and setting.sites == 1:
            alone = replace(setting, written=set())
            review = Review(alone, [opened := Opened(alone, run.opened, self._plan, None, {})])
            review.conclude(review.evidence)
            self._opened[setting.audience] = opened
        if opened is None or not opened.passed:
            raise UnknownStudy(run.site, "the study is not open")
        return opened

    def _facts(self, rows: int, jointly: bool) -> Facts:
        """Under masks the site keeps its size to itself, unless a method must choose an anchor."""
        assert self._proposal is not None
        policy = self._site.policy
        if jointly and self._proposal.study.method == "newton":
            return {"guarded": True, "reply_share": policy.max_reply_share}
        rows *= rows >= policy.min_size
        limit = hessian_limit(rows, policy.max_reply_share)
        return {"guarded": True, "rows": rows, "hessian_limit": limit}
