"""The rule for a design's rows, levels and columns. Its cover lasts for the whole run."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.privacy.guards.check import Check
from fedfit_client.privacy.guards.groups import Group, key_of, two_valued
from fedfit_client.privacy.guards.intercepts import Classes
from fedfit_client.privacy.guards.patients import BUCKETS, Partner
from fedfit_client.privacy.guards.residuals import NOTHING, orthonormal
from fedfit_client.privacy.guards.review import SLIGHT, Setting, Verdict
from fedfit_client.privacy.guards.sampling import Clusters, Weights
from fedfit_common.errors import Refused, Rule
from fedfit_common.labels import fold
from fedfit_common.schema import Array, Indices
from fedfit_common.study.formulas.terms import SITE
from fedfit_common.study.plan import Plan

MAX_GROUPS = 128
"""Further columns are checked each by itself, and not against the window."""
MAX_BASIS = 32
MAX_CROSSED = 64


class Opening:
    """Of a design or, without a plan, of its held-out rows, of which only errors leave."""

    def __init__(self, setting: Setting, design: Design, plan: Plan | None) -> None:
        self.design, self._setting = design, setting
        self.patients = setting.patients(design.ids, design.patients)
        self._about, self._strictness = _about(plan, setting.policy.min_size) if plan else ("", 1.0)
        self._everyone = np.ones(len(design.ids), bool)
        self._groups: list[tuple[str, Group]] = []
        self.basis: Array = NOTHING
        """Spans the columns and the response, which any fit is taken to know."""
        self._add("", sketch := self.patients.sketch(self._everyone), self._everyone)
        self.name = key_of(sketch)
        self._rest, self._names = Check(NOTHING, 1), list[str]()
        self._terms: list[list[Group]] = []
        self._response: Group | None = None
        self._rules: list[Weights | Clusters] = []
        if plan:
            self._add_columns(plan)
        random = plan and plan.study.random_intercept
        self.classes = Classes(setting, design, self.patients, str(random)) if random else None
        self._add_sampling(plan)
        self.strays: list[Partner] = []
        """What to take out of sums by cluster."""
        self.checked: dict[int, tuple[Array, Array]] = {}
        """By degree, the last weights that were checked jointly, and the masses found."""
        self._blocks: dict[bytes, Block] = {}
        self.cover: list[Partner] = []
        self.seed = ""
        """Of the cover, if any site adds some."""
        self.curvature: list[Partner] = []
        """Cover for sums of products only, on which no optimum depends."""

    def _add(
        self, name: str, sketch: Array, members: np.ndarray | None, traced: bool = False
    ) -> Group:
        setting, criteria = self._setting, self._setting.criteria
        aimed = any(label in name for label in criteria.labels)
        group = Group(
            setting,
            self.patients,
            sketch,
            members,
            self.basis,
            criteria=criteria.indicators if aimed else criteria.rows,
            audience=setting.own if traced else setting.audience,
            about="" if traced or not name else fold(name) if members is None else self._about,
        )
        self._groups.append((name, group))
        if len(self._groups) <= MAX_BASIS:
            self.basis = orthonormal(sketch[None], self.basis)
        return group

    def _add_columns(self, plan: Plan) -> None:
        names, policy = plan.names(self.design.shape), self._setting.policy
        sketches, odd = self._read()
        terms = plan.groups()
        by_site = [term for term in terms if SITE.label in term.split(":")]
        summed = plan.study.site_effects and self._strictness > 0
        traced = {column for term in by_site for column in terms[term] if summed}
        for column, name in enumerate(names[:MAX_GROUPS]):
            self._add(name, sketches[column], odd[column], column in traced)
        for term, columns in terms.items():
            if max(columns) < MAX_GROUPS:  # the level or cell that has no column
                levels = [rows for column in columns if (rows := odd[column]) is not None]
                other = ~np.logical_or.reduce(levels) if len(levels) == len(columns) else None
                sketch = np.zeros(BUCKETS) if other is None else self.patients.sketch(other)
                last = self._add(term, sketch, other, columns[0] in traced)
                if other is not None:
                    self._terms.append([last, *(self._groups[1 + column][1] for column in columns)])
        strata = self.design.strata(plan)
        self._terms.append(
            [self._add(name, self.patients.sketch(rows), rows) for name, rows in strata]
        )
        self._response = self._add(plan.response, sketches[-1], odd[-1])
        ones, rest = self.basis[:1], sketches[MAX_GROUPS:-1]
        rest = (rest - rest @ ones.T @ ones) * (self.patients.room > 2)
        self._rest = Check(rest, policy.max_leverage, exact=self._setting.exact)
        self._names = names[MAX_GROUPS:]

    def _add_sampling(self, plan: Plan | None) -> None:
        """Weighted sums are over other vectors than the columns, so each is checked too."""
        setting, design, patients = self._setting, self.design, self.patients
        self._sets = [(name, g) for name, g in self._groups if g is not self._response]
        nobody = ~self._everyone
        levels = [(name, group.members if group.size else nobody) for name, group in self._sets]
        if plan and plan.study.cluster and design.groups is not None:
            self._rules.append(Clusters(setting, patients, design.groups, levels))
        if (weights := design.weights) is None:
            return
        self._rules.append(Weights(setting, patients, weights, levels))
        self._add("the weights", patients.sketch(weights), None)
        names = plan.names(design.shape)[:MAX_GROUPS] if plan else []
        sketches = sum(
            patients.sketch_columns(x[:, : len(names)] * weights[rows, None], rows)
            for rows, x, _, _ in design.pieces()
        )
        for name, sketch in zip(names, np.asarray(sketches), strict=True):
            traced = bool(plan and plan.study.site_effects) and SITE.label in name
            self._add(f"{name} times the weights", sketch, None, traced)

    def _read(self) -> tuple[Array, list[np.ndarray | None]]:
        """Of each column and then the response: the sketch, and any `two_valued` rows."""
        sketches = np.zeros((self.design.width + 1, BUCKETS))
        kept = [*range(min(self.design.width, MAX_GROUPS)), -1]
        odd: dict[int, list[np.ndarray]] = {column: [] for column in kept}
        values = {column: set[float]() for column in kept}
        for rows, x, y, _ in self.design.pieces():
            sketches[:-1] += self.patients.sketch_columns(x, rows)
            sketches[-1:] += self.patients.sketch_columns(y[:, None], rows)
            for column in [*odd]:
                piece = y if column < 0 else x[:, column]
                values[column] |= {piece.min(), piece.max()} if len(piece) else set()
                found = two_valued(piece) if len(values[column]) <= 2 else None
                if found is None or two_valued(np.array([*values[column]])) is None:
                    del odd[column]
                else:
                    odd[column].append(found)
        members = [np.concatenate(odd[column]) if column in odd else None for column in kept]
        for column, rows_ in zip(kept, members, strict=True):
            if rows_ is not None:
                sketches[column] = self.patients.sketch(rows_)
        return sketches, members

    @cached_property
    def _crossed(self) -> list[Group]:
        groups = [group for _, group in self._groups[1:] if group is not self._response]
        return groups[:MAX_CROSSED]

    @cached_property
    def _cells(self) -> Array:
        """The patients in each cell of two levels, which sums of products count."""
        some = [index for index, group in enumerate(self._crossed) if group.size]
        cells, shares = np.zeros((len(self._crossed),) * 2), self.patients.shares()
        for start in range(0, len(shares) * bool(some), 2**15):
            rows = slice(start, start + 2**15)
            members = np.array([self._crossed[index].members[rows] for index in some], np.float64)
            cells[np.ix_(some, some)] += members * shares[rows] @ members.T
        return np.triu(cells, 1)

    @property
    def evidence(self) -> list[Array]:
        least = self._setting.policy.min_size * self._setting.exact
        cells = np.where(self._cells > 0, np.maximum(self._cells, least), 0)
        return [
            *(group.evidence for _, group in self._groups),
            self._rest.evidence,
            np.array(float(len(self.design.ids))),
            cells[np.triu_indices(len(cells), 1)],
            *(rule.evidence for rule in self._rules),
        ]

    def conclude(self, totals: Iterator[Array], verdict: Verdict) -> None:
        for name, group in self._groups:
            rows = self._groups[0][1]
            strict = group is rows or rows.exposed
            group.judge(next(totals), 1 if strict else self._strictness)
            self._refuse(name, group)
        self._rest.judge(next(totals))
        self.rows = float(next(totals))
        if self._rest.mine.any():
            raise _extreme(self._names[self._rest.mine.argmax()])
        self.cover, groups = [], [group for _, group in self._groups]
        # The levels of a term add up to all rows, so one cannot be hidden without the others.
        exposed = {group for group in groups if group.exposed}
        exposed.update(*(term for term in self._terms if not exposed.isdisjoint(term)))
        if self._response and self._response.graded and self._response.dependent:
            exposed.discard(self._response)  # an outlier, which a robust fit must be able to take
        self.seed = "".join(group.seed for group in groups if group in exposed)
        for group in groups:
            among = self._everyone if group.graded else group.members
            verdict.close |= group.close
            if group not in exposed:
                group.enter(verdict)
            elif (
                sum(p.amount**2 for p in self.cover if among[p.rows[0]])
                < group.size / max(group.total, 1) + group.graded
            ):
                part = Verdict()
                self.cover += group.cover(among, part, whole=groups[0].total)
                verdict.variance = max(verdict.variance, part.variance)
        if self.classes:
            self.cover += self.classes.conclude(groups[0].total, verdict)
        self.curvature = [*self._cover_cells(next(totals))]
        sets = [not group.graded for _, group in self._sets]
        self.strays = [stray for rule in self._rules for stray in rule.conclude(next(totals), sets)]
        verdict.variance += SLIGHT * bool(self.curvature or self.strays)

    def _refuse(self, name: str, group: Group) -> None:
        setting, least = self._setting, self._setting.policy.min_size
        if group.graded:
            if (group.small or group.dependent) and group is not self._response:
                raise _extreme(name)
            return
        # Nobody gets the same reply as one patient, wherever the analyst could have aimed at one.
        aimed = setting.criteria.indicators and any(i in name for i in setting.criteria.labels)
        nobody = not group.total and (aimed or not name) and least > 1 and not setting.exact
        if not name and (group.small or nobody):
            raise Refused.by(
                Rule.SIZE,
                f"the study uses, or holds out, fewer than {least} patients, perhaps none. "
                "Widen it, or add sites",
            )
        if group.small or group.dependent or nobody:
            raise Refused.by(
                Rule.SIZE,
                f"{name!r} sets fewer than {least} patients apart. Merge levels, drop the term, "
                "or leave those rows or that site out",
            )

    def _cover_cells(self, totals: Array) -> Iterator[Partner]:
        """A small cell is made to look like one of about the least size, whatever its own."""
        least, groups = self._setting.policy.min_size, self._crossed
        pairs = np.transpose(np.triu_indices(len(groups), 1))
        done = ~self._everyone
        for index in np.flatnonzero((totals > 0) & (totals < least - 1e-9)):
            one, other = (groups[side] for side in pairs[index])
            if one.graded or other.graded or self._setting.exact:
                continue
            cell = one.members & other.members
            if (cell & ~done).any() and self.patients.count(cell) < least:
                seed = f"cell {self.patients.codes[cell].min()}"
                partners = self.patients.partners(seed, ~cell, 1)
                size = least + 2 * abs(partners[0].amount if partners else 1) - 1.25
                yield Partner((cell & ~done).nonzero()[0], size / totals[index] - 1)
                yield from (Partner(rows, abs(amount)) for rows, amount in partners)
                done |= cell

    @cached_property
    def levels(self) -> list[Group]:
        """The study's rows, and then each level that some site has."""
        groups = (group for _, group in self._groups if group is not self._response)
        return [group for group in groups if not group.graded and group.total]

    def go_on_with(self, design: Design) -> None:
        """One with the same rows and columns."""
        self.design, self._blocks = design, {}

    def block(self, rows: Indices) -> Block:
        """Remembered, since finding it takes a pass over the design."""
        if (key := rows.tobytes()) not in self._blocks:
            self._blocks[key] = self.design.block(rows)
        return self._blocks[key]


def _about(plan: Plan, least: int) -> tuple[str, float]:
    """What a fit sums within its levels, and how strictly those are kept from earlier ones.

    Gaps often make two studies' levels differ by a few patients whom nobody chose. One such
    patient is hidden, and two pass. A quantile fit sums no response within a level.
    """
    formula = plan.study.terms(plan.rest)
    column = (
        formula.response.column if formula and not formula.response.condition else plan.response
    )
    if plan.study.families[0].kinked:
        return f"ranks of {fold(column)}", 0
    return fold(column), 1.5 / max(least - 0.5, 1.5)


def _extreme(name: str) -> Refused:
    return Refused.by(
        Rule.EXTREME,
        f"one patient holds nearly all the spread of {name!r}. Take its logarithm, or limit its "
        "range with `where`",
    )
