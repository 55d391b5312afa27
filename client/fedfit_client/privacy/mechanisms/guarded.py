"""For a served site: the steward admits each study, and the guards judge each reply."""

from collections.abc import Container, Iterable

from fedfit_client.data.dataset import Dataset, Limits
from fedfit_client.privacy.admission import Admission
from fedfit_client.privacy.approval import Proposal
from fedfit_client.privacy.guards.gate import Gate, Progress
from fedfit_client.privacy.mechanisms.base import Note
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State
from fedfit_client.release import Release
from fedfit_client.runs import Run
from fedfit_common.errors import Refused, Rule
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.masking import Member
from fedfit_common.protocol.setup import Open, TableQuestion
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan


class Guarded:
    def __init__(
        self, site: str, served: Container[str], policy: Policy, state: State, note: Note
    ) -> None:
        self.policy = policy
        self.admission = Admission(site, policy, state, note)
        self.gate = Gate(site, served, policy, state)
        self.key: str | None = self.gate.keyring.public

    def offer(self, dataset: Dataset) -> Dataset:
        listed = self.policy.columns
        return dataset.restrict(None if listed == "all" else listed, self.policy.id_column)

    def session(self) -> GuardedSession:
        return GuardedSession(self)


class GuardedSession:
    reads_weights = True

    def __init__(self, site: Guarded) -> None:
        policy = site.policy
        self.limits = Limits(policy.min_size, policy.max_levels, policy.max_leverage)
        self._site = site
        self._proposal: Proposal | None = None
        self._plan: Plan | None = None
        self._progress = Progress()

    @property
    def approval(self) -> str | None:
        return self._proposal.short_id if self._proposal else None

    def member(self) -> Member | None:
        return self._site.gate.member(self._progress)

    def begin(self, study: Study, name: str, dataset: Dataset) -> Dataset:
        self._proposal = self._site.admission.propose(study, name, dataset)
        return dataset.restrict(self._proposal.columns)

    def admit(self, request: Request) -> None:
        assert self._proposal is not None
        study = self._proposal.study
        for question in request.questions:
            if isinstance(question, Open):
                self._plan = self._plan or question.plan
                changed = question.plan != self._plan or question.plan.study != study
            else:
                changed = isinstance(question, TableQuestion) and question.study != study
            if changed:
                raise Refused.by(Rule.FROZEN, "a run keeps its study and plan. Start a new run")
        self._site.admission.admit(self._proposal)

    def release(self, run: Run, request: Request, answers: Iterable[Release]) -> Reply:
        assert self._proposal is not None
        return self._site.gate.reply(run, self._progress, self._proposal, request, answers)
