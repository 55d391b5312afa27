"""Losses. To add one, subclass BaseLoss and list it in `Loss`."""

from typing import Annotated

from pydantic import Field

from fedfit_common.families.huber import Huber
from fedfit_common.families.quantile import Quantile
from fedfit_common.families.squared import Squared

type Loss = Annotated[Huber | Quantile | Squared, Field(discriminator="kind")]

__all__ = ["Huber", "Loss", "Quantile", "Squared"]
