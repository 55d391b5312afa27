"""For the analyst's own data: every answer leaves as it is."""

from collections.abc import Iterable
from typing import Self

from fedfit_client.data.dataset import UNGUARDED, Dataset
from fedfit_client.release import Release
from fedfit_client.runs import Run
from fedfit_common.errors import BadRequest
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.setup import Open
from fedfit_common.study.definition import Study


class Unguarded:
    """It remembers nothing, so it is its own session."""

    key: str | None = None
    approval = None
    limits = UNGUARDED
    reads_weights = False

    def offer(self, dataset: Dataset) -> Dataset:
        return dataset

    def session(self) -> Self:
        return self

    def member(self) -> None:
        return None

    def begin(self, study: Study, name: str, dataset: Dataset) -> Dataset:
        return dataset

    def admit(self, request: Request) -> None:
        if request.step:
            raise BadRequest("a site without a policy takes no part in a joint check")

    def release(self, run: Run, request: Request, answers: Iterable[Release]) -> Reply:
        releases = list(answers)
        facts = {key: fact for release in releases for key, fact in release.facts.items()}
        if run.design and isinstance(request.questions[0], Open):
            facts |= {"guarded": False, "rows": len(run.design.ids)}
        return Reply.model_construct(sums=[release.sums for release in releases], facts=facts)
