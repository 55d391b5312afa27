"""What a method talks to: ask a question, get the total over sites."""

import time
import uuid
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedfit_common.errors import DataError, Refused, StudyError, UnknownStudy
from fedfit_common.protocol.envelope import Question, Request, Sums
from fedfit_common.schema import Array
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.links.base import Link
from fedfit_server.federation.rounds import Phase, Progress, Round, Totals, Traffic
from fedfit_server.federation.summation import Summation

type Dialogue[T] = Generator[list[Question], list[Sums], T]
"""Yields the questions of a round and is sent their totals, so that several can share rounds."""


class Journal:
    """Follows a run. This one remembers nothing; a run store and a progress display extend it."""

    def recall(self, number: int, request: Request) -> tuple[Round, Totals] | None:
        """An earlier attempt's record of this round, to replay in place of asking again."""
        return None

    def record(self, round: Round, totals: Totals) -> None:
        """Called when a new round's totals arrive, before the method sees them."""

    def update(self, round: Round) -> None:
        """Called when the method adds its progress to the latest round."""


class Federation:
    def __init__(
        self,
        links: Sequence[Link],
        *,
        run: str | None = None,
        journal: Journal | None = None,
        broadcaster: Broadcaster | None = None,
    ) -> None:
        if not links:
            raise StudyError("a study needs at least one site")
        self.links = list(links)
        self.run = run or uuid.uuid4().hex
        self.journal = journal or Journal()
        self.summation = Summation(broadcaster or Broadcaster(Timeouts(outage=0, approval=0)))
        self.phase: Phase = "setup"
        self.rounds: list[Round] = []
        self.covers: list[float] = []
        """Of each round."""
        self._opening: tuple[Request, Totals] | None = None
        self.relay: Callable[[list[Question]], list[Sums]] | None = None
        """Takes over the questions of dialogues, for a model that must add to them."""
        self._rounding: Request | None = None
        self._latest: tuple[Request, Totals] | None = None
        self._replayed = False
        self._expected: Collection[str] = ()

    @contextmanager
    def expecting(self, rules: Collection[str]) -> Iterator[list[Refused]]:
        """For a method with a way round these rules. Such a refusal ends the block and lands in
        the list. It is recorded as a round, so that a replay takes the same turn."""
        refusals: list[Refused] = []
        self._expected = rules
        try:
            yield refusals
        except Refused as refusal:
            if refusal.rule not in rules:
                raise
            refusals.append(refusal)
        finally:
            self._expected = ()

    def exchange(self, questions: list[Question], sites: Sequence[str] | None = None) -> Totals:
        """One round, with all sites or the named ones."""
        request = Request(study=self.run, questions=questions)
        number = len(self.rounds) + 1
        if recalled := self.journal.recall(number, request):
            round, totals = recalled
            round.progress = []
            self._replayed = True
        else:
            if self._replayed and self._opening:  # the sites' data may have changed meanwhile
                self._reopen(*self._opening)
            elif self._replayed and self._latest:
                self._repeat(*self._latest)
            self._replayed = False
            start = time.perf_counter()
            links = [link for link in self.links if sites is None or link.name in sites]
            try:
                totals, traffic = self._total(links, request)
            except Refused as refusal:
                if refusal.rule not in self._expected:
                    raise
                totals = Totals(sums=[], refusal=(refusal.site, refusal.cause), rule=refusal.rule)
                traffic = {link.name: Traffic(0, 0, 0) for link in links}
            kinds: list[str] = list(dict.fromkeys(question.kind for question in questions))
            round = Round(number, self.phase, kinds, time.perf_counter() - start, traffic)
            self.journal.record(round, totals)
        self.rounds.append(round)
        self.covers.append(totals.cover)
        if totals.refusal:
            raise Refused(*totals.refusal, totals.rule)
        if questions[0].kind == "open":
            self._opening = request, totals
        if questions[-1].kind == "life_table":
            self._rounding = request
        if sites is None:
            self._latest = request, totals
        return totals

    @property
    def opening_sums(self) -> Sums:
        """The totals with which the sites opened the study."""
        assert self._opening is not None
        return self._opening[1].sums[0]

    def ask(self, question: Question, sites: Sequence[str] | None = None) -> Sums:
        return self.exchange([question], sites).sums[0]

    def hold[T](self, dialogue: Dialogue[T]) -> T:
        """Run a dialogue to its end."""
        ask = self.relay or (lambda questions: self.exchange(questions).sums)
        try:
            questions = next(dialogue)
            while True:
                questions = dialogue.send(ask(questions) if questions else [])
        except StopIteration as end:
            outcome: T = end.value
            return outcome

    def report(self, progress: Progress) -> None:
        """Say where an estimate stands after the latest round."""
        round = self.rounds[-1]
        round.progress = [p for p in round.progress if p.quantile != progress.quantile] + [progress]
        self.journal.update(round)

    def _total(self, links: list[Link], request: Request) -> tuple[Totals, dict[str, Traffic]]:
        """A site that restarted has forgotten the design: open the study again, and go on."""
        for _ in self.links:
            try:
                return self.summation.total(links, request)
            except UnknownStudy:
                if self._opening is None:
                    raise
                self._reopen(*self._opening)
        return self.summation.total(links, request)

    def _reopen(self, request: Request, opened: Totals) -> None:
        totals, _ = self.summation.total(self.links, request)
        for site, facts in totals.facts.items():
            if facts["version"] != opened.facts[site]["version"]:
                raise DataError(f"site {site}: its data changed during the run; start a new run")
        if self._rounding:
            self.summation.total(self.links, self._rounding)

    def _repeat(self, request: Request, earlier: Totals) -> None:
        """Until a study is opened no site has named its data's version, so compare the sums."""
        totals, _ = self.summation.total(self.links, request)
        for now, then in zip(totals.sums, earlier.sums, strict=True):
            if not all(_close(now[key], sums) for key, sums in then.items()):
                raise DataError("a site's data changed during the run; start a new run")


def _close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0)


def together[T](dialogues: Sequence[Dialogue[T]]) -> Dialogue[list[T]]:
    """Several dialogues in step: one round carries the questions of all that are still going."""
    outcomes: dict[int, T] = {}
    answers: dict[int, list[Sums] | None] = dict.fromkeys(range(len(dialogues)))
    while True:
        asked = {}
        for index, answer in answers.items():
            try:
                dialogue = dialogues[index]
                asked[index] = next(dialogue) if answer is None else dialogue.send(answer)
            except StopIteration as end:
                outcomes[index] = end.value
        if not asked:
            return [outcomes[index] for index in range(len(dialogues))]
        sums = iter((yield [question for questions in asked.values() for question in questions]))
        answers = {index: [next(sums) for _ in questions] for index, questions in asked.items()}


def both[T, U](first: Dialogue[T], second: Dialogue[U]) -> Dialogue[tuple[T, U]]:
    """`together`, for two dialogues with outcomes of different types."""
    pair: list[Dialogue[Any]] = [first, second]
    one, other = yield from together(pair)
    return one, other
