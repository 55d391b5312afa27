"""How a model is fitted: the settings that estimators and study files share."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, WrapValidator, field_validator, model_validator
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from fedfit_common.errors import StudyError, explain
from fedfit_common.schema import Schema

MAX_QUANTILES = 99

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


class Options(Schema):
    loss: Literal["huber", "squared", "quantile"] = "huber"
    quantile: Annotated[
        Level | Annotated[tuple[Level, ...], Field(min_length=1, max_length=MAX_QUANTILES)],
        _must_be(f"strictly between 0 and 1 (0.5 is the median), or up to {MAX_QUANTILES} such"),
    ] = 0.5
    threshold: Annotated[
        Annotated[float, Field(gt=0)] | Literal["auto"], _must_be('a positive number or "auto"')
    ] = "auto"
    bandwidth: Annotated[
        Annotated[float, Field(ge=0)] | Literal["auto"], _must_be('0, a positive number or "auto"')
    ] = "auto"
    penalty: Annotated[
        PenaltyName | Literal["auto"] | None,
        _must_be('"none", "lasso", "scad", "mcp" or "nuclear"'),
    ] = Field("auto", description="By default nuclear for matrices, and none for vectors.")
    alpha: Annotated[
        Annotated[float, Field(ge=0)] | Literal["auto", "cv"] | None,
        _must_be('0, a positive number, "auto" or "cv"'),
    ] = Field(None, description='By default "cv" for the nuclear norm, and "auto" otherwise.')
    method: Method = "newton"
    max_rounds: int | None = Field(None, ge=1, le=10_000, description="Fitting rounds only.")
    tol: float | None = Field(None, gt=0, lt=1, description="Relative gap in the objective.")
    fit_intercept: bool = True
    standardize: bool = True
    standard_errors: bool | None = Field(
        None, description="By default for unpenalised vector fits. After a sparse fit, a refit."
    )
    seed: int = Field(0, ge=0, lt=2**32)

    @classmethod
    def parse(cls, settings: Any) -> Self:
        """Validate, with a StudyError that names each wrong setting."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise StudyError(explain(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _quantile_implies_its_loss(cls, settings: Any) -> Any:
        if isinstance(settings, dict) and "quantile" in settings:
            return {"loss": "quantile", **settings}
        return settings

    @field_validator("penalty", mode="before")
    @classmethod
    def _none_as_toml_spells_it(cls, value: object) -> object:
        return None if isinstance(value, str) and value == "none" else value

    @model_validator(mode="after")
    def _settings_suit_the_loss(self) -> Self:
        if self.loss != "quantile" and (self.quantile != 0.5 or self.bandwidth != "auto"):
            raise ValueError(f'quantile and bandwidth need loss = "quantile", not "{self.loss}"')
        if self.loss != "huber" and self.threshold != "auto":
            raise ValueError(f'threshold needs loss = "huber", not "{self.loss}"')
        if len(set(self.quantiles)) < len(self.quantiles):
            raise ValueError("a quantile is listed twice")
        return self

    @property
    def quantiles(self) -> tuple[float, ...]:
        """One entry for each estimate that the study yields; (0.5,) for other losses."""
        return self.quantile if isinstance(self.quantile, tuple) else (self.quantile,)

    def penalty_for(self, shape: tuple[int, ...]) -> PenaltyName | None:
        """The penalty in force on covariates of this shape."""
        if self.penalty == "nuclear" and len(shape) != 2:
            raise StudyError("the nuclear penalty needs matrix covariates")
        if self.alpha == 0:
            return None
        if self.penalty == "auto":
            return "nuclear" if len(shape) == 2 else None
        return self.penalty
