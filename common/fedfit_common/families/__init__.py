"""Families. To add one, subclass `Loss` or `Likelihood` in a file, and list it in `AnyFamily`."""

from typing import Annotated, get_args

from pydantic import Field

from fedfit_common.families.base import Family
from fedfit_common.families.binomial import Binomial
from fedfit_common.families.cox import Cox
from fedfit_common.families.huber import Huber
from fedfit_common.families.loss import Loss
from fedfit_common.families.negative_binomial import NegativeBinomial
from fedfit_common.families.poisson import Poisson
from fedfit_common.families.quantile import Quantile
from fedfit_common.families.squared import Squared

type AnyFamily = Huber | Quantile | Squared | Binomial | Poisson | NegativeBinomial | Cox
type Tagged = Annotated[AnyFamily, Field(discriminator="kind")]

FAMILIES: dict[str, type[Family]] = {
    family.model_fields["kind"].default: family for family in get_args(AnyFamily.__value__)
}

__all__ = ["FAMILIES", "Family", "Huber", "Loss", "Quantile", "Squared", "Tagged", "pilot"]


def pilot(family: Family, scale: float) -> Family:
    """For a first, rough fit. The smoothed median serves every loss, and singles out no row."""
    return Quantile(quantile=0.5, bandwidth=scale / 2) if family.scaled else family
