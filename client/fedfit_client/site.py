"""A site's one door: every request, over any link, is answered by `Site.handle`."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedfit_client.data.dataset import Dataset
from fedfit_client.privacy import mechanisms
from fedfit_client.privacy.mechanisms.base import Session, Statistics
from fedfit_client.privacy.policy import Policy
from fedfit_client.runs import Run, Runs
from fedfit_client.statistics import statistic
from fedfit_client.statistics.base import Tabulated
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
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.service import Failure
from fedfit_common.protocol.setup import Open, TableQuestion
from fedfit_common.protocol.status import Status
from fedfit_common.study.plan import Plan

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
        self._audit = audit
        self._mechanism = mechanisms.choose(name, policy, state_dir, self._note)
        self._runs = Runs(self._mechanism.session)
        self._lock = threading.Lock()

    def status(self) -> Status:
        offer, key = self._mechanism.offer, self._mechanism.key
        catalogues = {name: offer(name, data).catalogue() for name, data in self.datasets.items()}
        return Status(name=self.name, version=__version__, datasets=catalogues, key=key)

    def handle(self, request: Request) -> Reply:
        """The audit entry is written before the reply or the error leaves."""
        with self._lock:
            session = self._runs.session(request.study)
            try:
                reply = self._reply(session, request)
            except Refused as refusal:
                self._record("refused", session, request, cause=refusal.cause)
                raise Refused(self.name, refusal.cause, refusal.rule) from None
            except Pending:  # asked again every few seconds, and recorded when it was filed
                raise
            except FedfitError as error:
                self._record("error", session, request, cause=Failure.of(error).message)
                raise
            if self._audit:
                from fedfit_client.privacy.audit import fingerprint

                event = "reply" if reply.sums or reply.masked else "check"
                left = fingerprint(wire.encode(reply))
                self._record(event, session, request, masked=bool(reply.masked), **left)
            return reply

    def _note(self, event: str, **fields: Any) -> None:
        if self._audit:
            self._audit.append(event, **fields)

    def _record(self, event: str, session: Session, request: Request, **fields: Any) -> None:
        kinds = [*dict.fromkeys(question.kind for question in request.questions)]
        self._note(
            event, study=request.study, **session.remarks, questions=kinds or ["hello"], **fields
        )

    def _reply(self, session: Session, request: Request) -> Reply:
        if not request.questions:
            return Reply.model_construct(sums=[], member=session.member())
        run = self._runs.get(request.study) or self._begin(session, request)
        session.admit(request)
        for question in request.questions:
            if isinstance(question, Open):
                if len(request.questions) > 1:
                    raise BadRequest("a request that opens a study asks nothing else")
                run = self._runs.open(request.study, run, question.plan)
        return session.release(run, request, _statistics(session, run, request))

    def _begin(self, session: Session, request: Request) -> Run:
        """Settle which study and which version of the data a new run is about."""
        match request.questions:
            case [TableQuestion(study=study) | Open(plan=Plan(study=study)), *_]:
                name = study.dataset
            case _:
                raise UnknownStudy(self.name, f"study {request.study} is not open")
        if name is None and len(self.datasets) == 1:
            [name] = self.datasets
        if name is None or name not in self.datasets:
            raise StudyError(f"set dataset to one of: {', '.join(self.datasets)}")
        whole = self.datasets[name]
        allowed = session.begin(study, name, self._mechanism.offer(name, whole))
        return self._runs.keep(request.study, Run(self.name, allowed, whole.version))


def _statistics(session: Session, run: Run, request: Request) -> Statistics:
    most = MAX_MASKED_NUMBERS if request.roster else MAX_NUMBERS
    statistics = {
        index: statistic(question, run.opened)
        for index, question in enumerate(request.questions)
        if not isinstance(question, TableQuestion)
    }
    if (numbers := sum(each.numbers for each in statistics.values())) > most:
        raise TooLarge(f"the reply would hold {numbers:,} numbers; the most is {most:,}")
    for index, question in enumerate(request.questions):
        if isinstance(question, TableQuestion):
            yield run.dataset.tell(question, session.limits)
        elif isinstance(each := statistics[index], Tabulated):
            yield each.tabulate(run.opened)
        else:
            yield each
