"""A site's one door: every request, over any link, is answered by `Site.handle`."""

import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedfit_client.data.dataset import Dataset, Limits
from fedfit_client.privacy.admission import Admission
from fedfit_client.privacy.digests import digest
from fedfit_client.privacy.guards.gate import Gate
from fedfit_client.privacy.guards.objection import Objection
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State
from fedfit_client.runs import Run, Runs
from fedfit_client.statistics import local_fit, sums
from fedfit_client.statistics.release import Release
from fedfit_common import __version__
from fedfit_common.errors import (
    BadRequest,
    FedfitError,
    Pending,
    Refused,
    StudyError,
    TooLarge,
    UnknownStudy,
)
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import Question, Reply, Request
from fedfit_common.protocol.fitting import Covariances, Hessian, Scores
from fedfit_common.protocol.local import LocalFit
from fedfit_common.protocol.masking import Hello
from fedfit_common.protocol.service import Failure
from fedfit_common.protocol.setup import Open, TableQuestion
from fedfit_common.protocol.status import Status
from fedfit_common.study.definition import Study

if TYPE_CHECKING:
    from fedfit_client.privacy.audit import AuditLog

MAX_NUMBERS = 2**25
MAX_MASKED_NUMBERS = 2**23


class Site:
    """Without a policy the data is the caller's own, and nothing is guarded or masked.

    Without `state_dir`, approvals and the record of what was released last only as long as this
    object. Any thread may call it; it answers one request at a time.
    """

    def __init__(
        self,
        name: str,
        datasets: Mapping[str, Dataset],
        policy: Policy | None = None,
        state_dir: Path | None = None,
        audit: AuditLog | None = None,
    ) -> None:
        self.name = name
        self.datasets = datasets
        self.policy = policy
        self._audit = audit
        self._admission: Admission | None = None
        self._gate: Gate | None = None
        if policy:
            state = State(state_dir)
            self._admission = Admission(name, policy, state, self._note)
            self._gate = Gate(name, datasets, policy, state)
        self._runs = Runs(name)
        self._lock = threading.Lock()

    def status(self) -> Status:
        catalogues = {name: self._allowed(data).catalogue() for name, data in self.datasets.items()}
        key = self._gate.keyring.public if self._gate else None
        return Status(name=self.name, version=__version__, datasets=catalogues, key=key)

    def handle(self, request: Request) -> Reply:
        """The audit entry is written before the reply or the error leaves."""
        with self._lock:
            run = self._runs.use(request.study)
            try:
                reply = self._reply(run, request)
            except Objection as objection:
                self._record("refused", run, request, cause=str(objection))
                raise Refused(self.name, str(objection)) from None
            except Pending:  # asked again every few seconds, and recorded when it was filed
                raise
            except FedfitError as error:
                self._record("error", run, request, cause=Failure.of(error).message)
                raise
            if self._audit:
                from fedfit_client.privacy.audit import fingerprint

                event = "check" if request.step or reply.inventory else "reply"
                left = fingerprint(wire.encode(reply))
                self._record(event, run, request, masked=bool(reply.masked), **left)
            return reply

    def _note(self, event: str, **fields: Any) -> None:
        if self._audit:
            self._audit.append(event, **fields)

    def _record(self, event: str, run: Run, request: Request, **fields: Any) -> None:
        asked = [request.step] if request.step else request.questions
        kinds = list(dict.fromkeys(part.kind for part in asked))
        approval = run.proposal and run.proposal.short_id
        self._note(event, study=request.study, approval=approval, questions=kinds, **fields)

    def _reply(self, run: Run, request: Request) -> Reply:
        gate = self._gate
        if isinstance(request.step, Hello):
            return Reply.model_construct(sums=[], member=gate.member(run) if gate else None)
        self._prepare(run, request)
        if gate:
            return gate.reply(run, request, self._answers(run, request))
        if request.step:
            raise BadRequest("a site without a policy takes no part in a joint check")
        releases = list(self._answers(run, request))
        facts = {key: fact for release in releases for key, fact in release.facts.items()}
        return Reply.model_construct(sums=[release.sums for release in releases], facts=facts)

    def _prepare(self, run: Run, request: Request) -> None:
        """Settle which data and study the request is about, and whether that study may run."""
        for question in request.questions:
            if isinstance(question, TableQuestion):
                self._pin(run, question.study)
            elif isinstance(question, Open):
                if len(request.questions) > 1:
                    raise BadRequest("a request that opens a study asks nothing else")
                self._pin(run, question.plan.study)
            elif run.design is None:
                raise UnknownStudy(self.name, f"study {request.study} is not open")
        if run.dataset is None:
            raise UnknownStudy(self.name, f"study {request.study} is not open")
        if self._admission and run.proposal:
            self._admission.admit(run.proposal)
        numbers = sum(_numbers(question, run) for question in request.questions)
        if numbers > (most := MAX_MASKED_NUMBERS if request.roster else MAX_NUMBERS):
            raise TooLarge(f"the reply would hold {numbers:,} numbers; the most is {most:,}")

    def _pin(self, run: Run, study: Study) -> None:
        if run.dataset is None:
            name = study.dataset
            if name is None and len(self.datasets) == 1:
                [name] = self.datasets
            if name is None or name not in self.datasets:
                raise StudyError(f"set dataset to one of: {', '.join(self.datasets)}")
            whole = self.datasets[name]
            allowed = self._allowed(whole)
            if self._admission:
                allowed = self._admission.propose(run, study, name, allowed)
            run.dataset, run.version = allowed, whole.version
        if run.proposal and run.proposal.study != study:
            raise Objection("frozen: a run keeps the study that it began with. Start a new run")

    def _allowed(self, dataset: Dataset) -> Dataset:
        if self.policy is None:
            return dataset
        listed = self.policy.columns
        return dataset.restrict(None if listed == "all" else listed, self.policy.id_column)

    def _answers(self, run: Run, request: Request) -> Iterator[Release]:
        """Lazy: the gate judges each as it comes, and computes none that it would refuse unseen."""
        return (self._answer(run, question) for question in request.questions)

    def _answer(self, run: Run, question: Question) -> Release:
        assert run.dataset is not None
        if isinstance(question, TableQuestion):
            policy = self.policy
            limits = Limits(policy.min_size, policy.max_levels) if policy else Limits()
            return run.dataset.tell(question, limits)
        if isinstance(question, Open):
            return self._open(run, run.dataset, question)
        assert run.design is not None
        if isinstance(question, LocalFit):
            return local_fit.answer(question, run.design)
        return sums.answer(question, run.design, guarded=self.policy is not None)

    def _open(self, run: Run, dataset: Dataset, question: Open) -> Release:
        plan_id = digest(question.plan)
        if run.design is None or run.plan_id != plan_id:
            if self.policy and run.design:
                raise Objection("frozen: a run keeps the plan that it opened. Start a new run")
            run.plan_id, run.design = plan_id, None
            self._runs.make_room()
            run.design = self._runs.design_like(run) or dataset.design(question.plan, self.name)
        release = run.design.total(sums.totals)
        release.facts = {
            "shape": list(run.design.shape),
            "version": run.version,
            "clustered": run.design.patients is not None,
            "guarded": self.policy is not None,
        }
        if self.policy is None:
            release.facts["rows"] = len(run.design.ids)
        return release


def _numbers(question: Question, run: Run) -> int:
    """About how many the answer holds."""
    if run.design is None:
        return 0
    if isinstance(question, Hessian | Scores):
        return (run.design.width if question.columns is None else question.columns.size) ** 2 // 2
    if isinstance(question, Covariances):
        return sum(side**2 for side in run.design.shape)
    return run.design.width
