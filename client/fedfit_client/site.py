"""A site's one door: every request, over any link, is answered by `Site.handle`."""

from collections.abc import Mapping

from fedfit_client import local_fit, sums
from fedfit_client.datasets import Dataset
from fedfit_client.design import Design
from fedfit_client.release import Release
from fedfit_common.errors import StudyError, UnknownStudy
from fedfit_common.messages.envelope import Facts, Question, Reply, Request
from fedfit_common.messages.local import LocalFit
from fedfit_common.messages.setup import Open, TableQuestion


class Site:
    def __init__(self, name: str, datasets: Mapping[str, Dataset]) -> None:
        self.name = name
        self.datasets = datasets
        self._designs: dict[str, Design] = {}

    def handle(self, request: Request) -> Reply:
        releases = [self._answer(request.study, question) for question in request.questions]
        facts: Facts = {key: fact for release in releases for key, fact in release.facts.items()}
        return Reply.model_construct(sums=[release.sums for release in releases], facts=facts)

    def _answer(self, study: str, question: Question) -> Release:
        if isinstance(question, TableQuestion):
            return self._dataset(question.study.dataset).tell(question)
        if isinstance(question, Open):
            return self._open(study, question)
        if study not in self._designs:
            raise UnknownStudy(self.name, f"study {study} is not open")
        if isinstance(question, LocalFit):
            return local_fit.answer(question, self._designs[study])
        return sums.answer(question, self._designs[study], guarded=False)

    def _open(self, study: str, question: Open) -> Release:
        dataset = self._dataset(question.plan.study.dataset)
        design = self._designs[study] = dataset.design(question.plan)
        release = design.total(sums.totals)
        release.facts = {
            "shape": list(design.shape),
            "version": dataset.version,
            "clustered": design.patients is not None,
            "guarded": False,
        }
        return release

    def _dataset(self, name: str | None) -> Dataset:
        if name is None and len(self.datasets) == 1:
            [name] = self.datasets
        if name is None or name not in self.datasets:
            raise StudyError(f"set dataset to one of: {', '.join(self.datasets)}")
        return self.datasets[name]
