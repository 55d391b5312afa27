"""For the analyst's own data: every answer leaves as it is."""

from typing import Any, Self

from fedfit_client.data.dataset import UNGUARDED, Dataset
from fedfit_client.data.figures import Tabulation
from fedfit_client.privacy.mechanisms.base import Statistics
from fedfit_client.runs import Run
from fedfit_common.protocol.envelope import Reply, Request
from fedfit_common.protocol.setup import Open
from fedfit_common.study.definition import Study


class Unguarded:
    """It remembers nothing, so it is its own session."""

    key = None
    limits = UNGUARDED

    @property
    def remarks(self) -> dict[str, Any]:
        return {}

    def offer(self, name: str, dataset: Dataset) -> Dataset:
        return dataset

    def session(self) -> Self:
        return self

    def member(self) -> None:
        return None

    def begin(self, study: Study, name: str, dataset: Dataset) -> Dataset:
        return dataset

    def admit(self, request: Request) -> None:
        pass

    def release(self, run: Run, request: Request, statistics: Statistics) -> Reply:
        releases = [
            each.release() if isinstance(each, Tabulation) else each.answer(run.opened, False)
            for each in statistics
        ]
        facts = {key: fact for release in releases for key, fact in release.facts.items()}
        if isinstance(request.questions[0], Open):
            facts |= run.facts | {"guarded": False, "rows": len(run.opened.ids)}
        return Reply.model_construct(sums=[release.sums for release in releases], facts=facts)
