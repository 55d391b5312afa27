"""One baseline hazard for all sites: a round for the risk sets' totals, then one that uses them."""

import numpy as np

from fedfit_common.protocol.envelope import Question, Sums
from fedfit_common.protocol.fitting import Gradient, Point
from fedfit_common.protocol.risk import EventTimes, RiskTotals
from fedfit_common.protocol.survival import RiskSets
from fedfit_common.schema import Array, Indices
from fedfit_server.federation.federation import Federation
from fedfit_server.methods.problem import Problem

_MAX_NUMBERS = 2**24
"""In the replies of one round. More columns take more rounds."""
_REMEMBERED = 32


class SharedRiskSets:
    def __init__(self, federation: Federation, problem: Problem, events: EventTimes) -> None:
        self._federation, self._problem, self._events = federation, problem, events
        self._sizes: dict[bytes, tuple[Array, Array]] = {}
        """The totals without any column, at recent points."""

    def relay(self, questions: list[Question]) -> list[Sums]:
        needs = [self._needs(question) for question in questions]
        wanted: dict[bytes, tuple[Point, Indices]] = {}
        for point, columns in (need for each in needs for need in each.values()):
            if len(columns) or _key(point) not in self._sizes:
                more = wanted.get(_key(point), (point, columns))[1]
                wanted[_key(point)] = point, np.union1d(columns, more)
        found = dict(zip(wanted, self._ask(list(wanted.values())), strict=True))

        def complete(point: Point, columns: Indices) -> Point:
            key = _key(point)
            sums = self._sizes.pop(key, None) or (
                found[key][0][:, :1].copy(),
                found[key][1][:, :1].copy(),
            )
            self._sizes[key] = sums
            if len(columns):
                places = np.append(0, 1 + np.searchsorted(wanted[key][1], columns))
                whole = np.array_equal(columns, wanted[key][1])
                sums = found[key] if whole else (found[key][0][:, places], found[key][1][:, places])
            risk = RiskTotals.model_construct(events=self._events, at_risk=sums[0], dying=sums[1])
            return point.model_copy(update={"risk": risk})

        questions = [
            question.model_copy(update={name: complete(*need) for name, need in each.items()})
            for question, each in zip(questions, needs, strict=True)
        ]
        self._sizes = dict([*self._sizes.items()][-_REMEMBERED:])
        return self._federation.exchange(questions).sums

    def _needs(self, question: Question) -> dict[str, tuple[Point, Indices]]:
        """For each of its points, the columns on which it needs totals."""
        every, fields = np.arange(len(self._problem.unit)), vars(question)
        columns = fields.get("columns", every[:0])
        if columns is None or (isinstance(question, Gradient) and question.fold):
            columns = every
        return {
            name: (point, columns if name == "at" else every[:0])
            for name, point in fields.items()
            if isinstance(point, Point)
        }

    def _ask(self, wanted: list[tuple[Point, Indices]]) -> list[tuple[Array, Array]]:
        if not wanted:
            return []
        federation, events, center = self._federation, self._events, self._problem.center
        width = max(_MAX_NUMBERS // (len(events.times) * len(federation.links) * len(wanted)), 1)
        rounds = [
            federation.exchange(
                [
                    RiskSets(center=center, at=at, events=events, columns=columns[j : j + width])
                    for at, columns in wanted
                ]
            ).sums
            for j in range(0, max(len(columns) or 1 for _, columns in wanted), width)
        ]

        def joined(name: str, first: Sums, *more: Sums) -> Array:
            return np.hstack([first[name], *(sums[name][:, 1:] for sums in more)])

        return [
            (joined("at_risk", *parts), joined("dying", *parts))
            for parts in zip(*rounds, strict=True)
        ]

    def totals(self, point: Point) -> RiskTotals:
        """Without any column."""
        [(at_risk, dying)] = (
            [self._sizes[_key(point)]]
            if _key(point) in self._sizes
            else self._ask([(point, np.zeros(0, np.int64))])
        )
        return RiskTotals(events=self._events, at_risk=at_risk, dying=dying)


def _key(point: Point) -> bytes:
    return point.coef.tobytes()
