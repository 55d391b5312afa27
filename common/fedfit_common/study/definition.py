"""A study: which rows and columns to use, and how to fit them."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from fedfit_common.errors import StudyError
from fedfit_common.families import FAMILIES
from fedfit_common.labels import canonical, clean, likeness, listing
from fedfit_common.schema import Schema
from fedfit_common.structures import Structure, structure_of
from fedfit_common.study.formulas import parser, where
from fedfit_common.study.formulas.terms import SITE, Formula, Grouping
from fedfit_common.study.formulas.tokens import MAX_NESTING
from fedfit_common.study.formulas.where import Comparison, Condition
from fedfit_common.study.options import Options
from fedfit_common.study.roles import Roles
from fedfit_common.toml import load_toml

MAX_COLUMNS = 100_000
MAX_BINS = 20
MAX_DECLARED = 1e50

Column = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(clean)]
Columns = Annotated[tuple[Column, ...], Field(max_length=MAX_COLUMNS)]
SiteName = Annotated[str, Field(coerce_numbers_to_str=True)]  # hospitals often go by a code
Missing = Literal["drop", "mean"]
Case = Literal["merge", "keep"]


class Matrix(Schema):
    """How a long table becomes one matrix for each observation."""

    response: Column = Field(description="Averaged over the observation's rows.")
    observation: Columns = Field(min_length=1, description="The columns that identify a matrix.")
    rows: Column = Field(description="Each of its values is a row of the matrix.")
    columns: Columns = Field(min_length=1, description="The matrix's columns.")
    missing: Missing | None = Field(None, description="The study's `missing`, by default.")

    @field_validator("observation", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _has_no_key_of_the_study(cls, keys: object) -> object:
        stray = Study.model_fields.keys() - cls.model_fields.keys()
        if isinstance(keys, dict) and (found := sorted(stray & keys.keys())):
            raise ValueError(f"{listing(found)} belongs to the study, so put it above [matrix]")
        return keys

    @model_validator(mode="after")
    def _each_column_has_one_role(self) -> Self:
        names = [*self.observation, self.rows, self.response, *self.columns]
        if len(set(names)) < len(names):
            raise ValueError("a column is named twice")
        return self


class Study(Options):
    """With neither `formula` nor `matrix`, the sites hold ready arrays X and y."""

    name: str = Field("", max_length=200, description="A title for reports.")
    formula: str | None = Field(None, max_length=500_000, description="The model, as in R.")
    matrix: Matrix | None = Field(None, description="In place of `formula`.")
    dataset: str | None = Field(None, description="Needed if a site serves several.")
    sites: tuple[SiteName, ...] | None = Field(None, min_length=1, description="By default, all.")
    where: tuple[Annotated[str, Field(max_length=20_000)], ...] = Field(
        (), max_length=50, description="Inclusion criteria, all of which must hold."
    )
    missing: Missing = Field("drop", description="Drop incomplete rows, or fill in means.")
    bounds: dict[Column, tuple[float, float]] = Field(
        {}, description="A declared range for a column, which is scaled to [0, 1]."
    )
    label_case: Case | dict[Column, Case] = Field(
        {}, description="For labels that differ only in case: in all columns, or by column."
    )
    codes: Case | dict[Column, Case] = Field(
        {},
        description="Whether 042 and 42 are one code: in all columns, or by column. "
        "`keep` also accepts sites whose labels do not overlap.",
    )
    holdout: float = Field(0, ge=0, lt=1, description="The share kept out to measure errors.")
    weights: Column | None = Field(None, description="A column of sampling weights.")
    cluster: Column | None = Field(
        None, description='Of the errors: "site" or a column. By default the policy\'s id column.'
    )
    residual_bins: int | None = Field(
        None, ge=2, le=MAX_BINS, description="Plot mean residuals in this many bins of the fit."
    )

    @classmethod
    def from_toml(cls, path: Path | str) -> Self:
        file = Path(path)
        return load_toml(file.read_bytes(), cls.model_validate, StudyError, f"{file.name}: ")

    @classmethod
    def of(cls, study: Study | dict[str, Any] | str | Path) -> Self:
        """From a study, its settings, its file, or a formula alone."""
        if isinstance(study, str) and "~" in study and not study.endswith(".toml"):
            return cls.parse({"formula": study})
        return cls.from_toml(study) if isinstance(study, str | Path) else cls.parse(study)

    @model_validator(mode="before")
    @classmethod
    def _surv_implies_the_family(cls, settings: Any) -> Any:
        if isinstance(settings, dict) and parser.is_surv(str(settings.get("formula"))):
            return settings if {"loss", "quantile"} & {*settings} else {"family": "cox"} | settings
        return settings

    @field_validator("where", "sites", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("where")
    @classmethod
    def _criteria_parse(cls, criteria: tuple[str, ...]) -> tuple[str, ...]:
        where.parse(criteria)
        return criteria

    @field_validator("formula")
    @classmethod
    def _formula_parses(cls, text: str | None) -> str | None:
        if text is not None:
            parser.parse(text)
        return text

    @field_validator("sites")
    @classmethod
    def _sites_differ(cls, sites: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if sites and len(set(sites)) < len(sites):
            raise ValueError("a site is listed twice")
        return sites

    @field_validator("bounds", "label_case", "codes", mode="before")
    @classmethod
    def _dots_belong_to_names(cls, value: object) -> object:
        """TOML reads the bare key PM2.5 as a table PM2 with a key 5."""
        for _ in range(MAX_NESTING):
            if not isinstance(value, dict):
                break
            flat = {}
            for key, inner in value.items():
                nested = isinstance(inner, dict) and inner
                flat.update({f"{key}.{k}": v for k, v in inner.items()} if nested else {key: inner})
            value = flat
        return value

    @field_validator("bounds")
    @classmethod
    def _bounds_ascend(cls, bounds: dict[str, tuple[float, float]]) -> dict[str, Any]:
        if wrong := [column for column, (low, high) in bounds.items() if low >= high]:
            raise ValueError(f"{listing(wrong)} must be [low, high], with low below high")
        return bounds

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.formula is not None and self.matrix is not None:
            raise ValueError("a study has a formula or a [matrix], not both")
        if (self.weights or self.cluster) and (self.method != "newton" or self.matrix):
            raise ValueError('weights and cluster need method = "newton", and no [matrix]')
        if self.formula is None and (self.weights or self.group):
            raise ValueError("a column of weights or clusters needs a formula")
        formula = self.terms()
        if self.has_model and self.timed != bool(formula and formula.times):
            raise ValueError('a response Surv(time, status) and family = "cox" go together')
        if self.timed and (self.holdout or self.residual_bins):
            raise ValueError("a Cox model holds no rows out, and takes no residual_bins")
        if self.random_intercept and (self.weights or self.cluster or self.residual_bins):
            raise ValueError("a random intercept takes no weights, cluster or residual_bins")
        if self.timed or (formula and not formula.intercept):
            self.__dict__["fit_intercept"] = False  # the model is frozen only once it is valid
        if not self.uses_rest:
            self.check_bounds()
        return self

    @model_validator(mode="after")
    def _settings_suit_a_random_intercept(self) -> Self:
        if (random := self.random_intercept) is None:
            return self
        if not {"loss", "threshold"} & self.model_fields_set:  # as in R's lmer
            self.__dict__["loss"] = "squared"
        if not self.families[0].integration:
            able = (f'{f.key} = "{name}"' for name, f in FAMILIES.items() if f.integration)
            raise ValueError(f'{random} needs {" or ".join(able)}, not "{self.kind}"')
        if self.penalty not in (None, "auto") or self.method != "newton":
            raise ValueError(f'{random} takes no penalty, and no method but "newton"')
        return self

    def check_bounds(self, rest: tuple[str, ...] = ()) -> None:
        if self.bounds and (wrong := self.bounds.keys() - self.roles(rest).scalable):
            raise StudyError(
                f"bounds: {listing(sorted(wrong))} is not an untransformed number in the model"
            )

    def check_effects(self, structure: Structure) -> None:
        super().check_effects(structure)
        if self.cluster and (self.covariance != "robust" or not self.wants_errors(structure)):
            raise StudyError("cluster needs standard errors, and the robust ones")

    def check_sizes(self) -> None:
        """Not a part of validation, so that a stored study with such a fault still opens."""
        formula = self.terms((".",))
        knots = {v.label: v.basis.knots for v in (formula.variables if formula else ()) if v.basis}
        for what, declared in ("bounds", self.bounds), ("knots", knots):
            for name, numbers in declared.items():
                if max(map(abs, numbers), default=0) > MAX_DECLARED:
                    raise StudyError(
                        f"the {what} of {name} lie beyond ±{MAX_DECLARED:g}, which is too large to "
                        f"compute with; give {what} near the column's real range"
                    )

    def terms(self, rest: tuple[str, ...] = ()) -> Formula | None:
        """The parsed formula, with `rest` for its `.`."""
        return None if self.formula is None else parser.parse(self.formula, rest)

    def roles(self, rest: tuple[str, ...] = ()) -> Roles:
        if matrix := self.matrix:
            variables = [matrix.response, *matrix.columns]
            return Roles.of_matrix(variables, matrix.rows, matrix.observation)
        formula = self.terms(rest)
        if formula is None:
            return Roles(rest)
        return Roles.of_formula(formula, self.outcome, self.group, self.weights)

    def variables(self, rest: tuple[str, ...] = ()) -> list[str]:
        """The columns whose values enter the model, the response first."""
        return list(self.roles(rest).variables)

    def touches(self, rest: tuple[str, ...] = ()) -> list[str]:
        """Every column that the study reads."""
        return list(dict.fromkeys([*self.roles(rest).columns, *self.criteria]))

    def comparisons(self, rest: tuple[str, ...] = ()) -> list[Comparison]:
        """Those of `where` and of the formula's indicators."""
        conditions = [self.condition, *self.roles(rest).conditions]
        return [found for condition in conditions for found in where.comparisons(condition)]

    def seed_at(self, site: str) -> int:
        """Sites draw their held-out rows independently, even if they have the same days."""
        return self.seed + (zlib.crc32(site.encode()) << 32)

    def level_key(self, column: str) -> Callable[[str], str]:
        """Equal for the labels that are one level of this column."""
        case = likeness if self.case_of(column) == "merge" else str
        return (lambda text: case(canonical(text))) if self.codes_of(column) == "merge" else case

    def codes_of(self, column: str) -> Case | None:
        rule = self.codes if isinstance(self.codes, str) else self.codes.get(column)
        return "merge" if column == self.outcome else rule

    def case_of(self, column: str) -> Case | None:
        return self.label_case if isinstance(self.label_case, str) else self.label_case.get(column)

    @property
    def columns(self) -> list[str]:
        """The columns that the study reads by name, which leaves out those behind `.`."""
        return self.touches()

    @property
    def condition(self) -> Condition:
        return where.parse(self.where)

    @property
    def criteria(self) -> list[str]:
        """The columns that `where` compares."""
        return [column for found in where.comparisons(self.condition) for column in found.columns]

    @property
    def structure(self) -> Structure | None:
        """Of some size or other. Ready arrays show theirs only when the sites open them."""
        return structure_of((1, 1) if self.matrix else (1,)) if self.has_model else None

    @property
    def outcome(self) -> str | None:
        """The response's column, if it is read as one of two labels."""
        formula = self.terms()
        is_label = formula and not formula.response.transformed and self.families[0].binary
        return formula.response.column if formula and is_label else None

    @property
    def group(self) -> str | None:
        """The column whose labels group the rows, or `SITE.column` if each site is one group."""
        return grouping.column if (grouping := self.grouping) else None

    @property
    def grouping(self) -> Grouping | None:
        """Of the clusters, or of a random intercept."""
        if self.cluster is None:
            return self.random_intercept
        column = self.cluster.removeprefix("site():")
        if column in ("site", "site()"):
            return Grouping(SITE.column, nested=True)
        return Grouping(column, nested=column != self.cluster)

    @property
    def cluster_unit(self) -> str:
        """What a cluster of the errors is called."""
        return {None: "patient", SITE.column: "site"}.get(self.group, f"{self.group} value")

    @property
    def random_intercept(self) -> Grouping | None:
        return formula.random if (formula := self.terms()) else None

    @property
    def timed(self) -> bool:
        return self.families[0].timed

    @property
    def absorbs_constant(self) -> bool:
        """By an intercept or a baseline hazard. Then factors have a reference level."""
        return self.fit_intercept or self.timed

    @property
    def site_strata(self) -> bool:
        formula = self.terms()
        return formula is not None and SITE in formula.strata

    @property
    def has_model(self) -> bool:
        return self.formula is not None or self.matrix is not None

    @property
    def uses_rest(self) -> bool:
        formula = self.terms()
        return formula is not None and formula.uses_rest

    @property
    def site_effects(self) -> bool:
        formula = self.terms((".",))  # a stand-in, so that site():. keeps a term
        return formula is not None and SITE in formula.variables

    @property
    def fills_gaps(self) -> bool:
        return ((self.matrix and self.matrix.missing) or self.missing) == "mean"
