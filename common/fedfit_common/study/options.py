"""How a model is fitted: the settings that estimators and study files share."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from fedfit_common.errors import StudyError, explain
from fedfit_common.families import FAMILIES, Family
from fedfit_common.labels import listing
from fedfit_common.schema import Schema
from fedfit_common.structures import Structure

MAX_QUANTILES = 99
MAX_SETTING = 1e100

Method = Literal["newton", "csl", "dhsqr", "drel", "dpqr", "average", "local"]
PenaltyName = Literal["lasso", "scad", "mcp", "nuclear"]
Level = Annotated[float, Field(gt=0, lt=1)]


def _must_be(expected: str) -> WrapValidator:
    """One plain sentence in place of an error for each member of a union."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"must be {expected}") from None

    return WrapValidator(validate)


def _chosen_by(key: str) -> Any:
    """The names that this study key takes."""
    names = [name for name, family in FAMILIES.items() if family.key == key]

    def validate(name: str) -> str:
        if name not in names:
            other = f", but this one goes by `{FAMILIES[name].key}`" if name in FAMILIES else ""
            raise ValueError(f"must be one of {listing(names)}{other}")
        return name

    return Annotated[str, AfterValidator(validate), WithJsonSchema({"enum": names})]


if TYPE_CHECKING:
    type LossName = str
    type FamilyName = str
else:
    LossName = _chosen_by("loss")
    FamilyName = _chosen_by("family")


class Options(Schema):
    loss: LossName | None = Field("huber", description='Giving `quantile` implies "quantile".')
    family: FamilyName | None = Field(None, description="A likelihood, in place of `loss`.")
    quantile: Annotated[
        Level | Annotated[tuple[Level, ...], Field(min_length=1, max_length=MAX_QUANTILES)],
        _must_be(f"strictly between 0 and 1 (0.5 is the median), or up to {MAX_QUANTILES} such"),
    ] = Field(0.5, description="Of the quantile loss. A list gives a fit for each.")
    threshold: Annotated[
        Annotated[float, Field(gt=0)] | Literal["auto"], _must_be('a positive number or "auto"')
    ] = Field("auto", description="Of the Huber loss, in the response's units.")
    bandwidth: Annotated[
        Annotated[float, Field(ge=0)] | Literal["auto"], _must_be('0, a positive number or "auto"')
    ] = Field("auto", description="Of the quantile loss's smoothing. 0 is the exact loss.")
    penalty: Annotated[
        PenaltyName | Literal["auto"] | None,
        _must_be('"none", "lasso", "scad", "mcp" or "nuclear"'),
    ] = Field("auto", description='"auto" is "nuclear" for matrices, else "none".')
    alpha: Annotated[
        Annotated[float, Field(ge=0)] | Literal["auto", "cv"] | None,
        _must_be('0, a positive number, "auto" or "cv"'),
    ] = Field(None, description='Penalty weight. By default "cv" if nuclear, else "auto".')
    method: Method = Field("newton", description="The default, or a published method.")
    max_rounds: int | None = Field(None, ge=1, le=10_000, description="The most fitting rounds.")
    tol: float | None = Field(None, gt=0, lt=1, description="The relative gap at which to stop.")
    fit_intercept: bool = Field(True, description="Fit an intercept.")
    standardize: bool = Field(True, description="Penalise columns scaled to unit variance.")
    standard_errors: bool | None = Field(
        None, description="By default for unpenalised vector fits. After a sparse fit, a refit."
    )
    covariance: Literal["robust", "model"] = Field(
        "robust", description="The sandwich, or the classical one that trusts the model."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Of the folds and the held-out rows.")

    @classmethod
    def parse(cls, settings: Any) -> Self:
        """Validate, with a StudyError that names each wrong setting."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise StudyError(explain(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _other_keys_imply_the_loss(cls, settings: Any) -> Any:
        if isinstance(settings, dict) and settings.get("family"):
            return {"loss": None, **settings}
        if isinstance(settings, dict) and "quantile" in settings:
            return {"loss": "quantile", **settings}
        return settings

    @field_validator("penalty", mode="before")
    @classmethod
    def _none_as_toml_spells_it(cls, value: object) -> object:
        return None if isinstance(value, str) and value == "none" else value

    @model_validator(mode="after")
    def _settings_suit_the_family(self) -> Self:
        if bool(self.loss) == bool(self.family):
            raise ValueError("a study has a loss or a family, and not both")
        for name, family in FAMILIES.items():
            keys = [] if name == self.kind else family.own_keys()
            if any(getattr(self, key) != Options.model_fields[key].default for key in keys):
                need = f'{" and ".join(keys)} need{"s" * (len(keys) == 1)} {family.key} = "{name}"'
                raise ValueError(f'{need}, not "{self.kind}"')
        if len(set(self.quantiles)) < len(self.quantiles):
            raise ValueError("a quantile is listed twice")
        return self

    @property
    def kind(self) -> str:
        """The name of the study's family."""
        return str(self.family or self.loss)

    @property
    def families(self) -> list[Family]:
        """One for each estimate that the study yields."""
        return FAMILIES[self.kind].of(vars(self))

    @property
    def quantiles(self) -> tuple[float, ...]:
        """One entry for each estimate that the study yields; (0.5,) for other losses."""
        return self.quantile if isinstance(self.quantile, tuple) else (self.quantile,)

    @property
    def allows_for_overdispersion(self) -> bool:
        """In its standard errors. A loss fits its rows' variance, and an event has only one."""
        robust = self.covariance == "robust" and self.standard_errors is not False
        return robust and not (self.families[0].scaled or self.families[0].binary)

    def penalty_for(self, structure: Structure) -> str | None:
        """The penalty in force."""
        if self.penalty not in ("auto", *structure.penalties):
            raise StudyError(f"the {self.penalty} penalty needs matrix covariates")
        if self.alpha == 0:
            return None
        return structure.penalties[0] if self.penalty == "auto" else self.penalty

    def wants_errors(self, structure: Structure) -> bool:
        if self.standard_errors is not None:
            return self.standard_errors
        return structure.listed and self.penalty_for(structure) is None

    def check_effects(self, structure: Structure) -> None:
        """Refuse a setting that a fit would ignore. A stored study with one still opens."""
        for key, value in vars(self).items():
            if isinstance(value, float) and value > MAX_SETTING:
                raise StudyError(f"{key}: {value:g} is too large to compute with")
        if self.penalty_for(structure) is None and self.alpha not in (None, "auto", 0):
            choices = listing(filter(None, structure.penalties))
            raise StudyError(f"alpha needs a penalty: set `penalty` to one of {choices}")
        if self.covariance != "robust" and not self.wants_errors(structure):
            raise StudyError("covariance needs standard errors: set standard_errors = true")
