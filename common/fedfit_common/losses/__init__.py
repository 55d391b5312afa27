"""Losses. To add one, subclass BaseLoss and list it in `Loss`."""

from typing import Annotated

from pydantic import Field

from fedfit_common.losses.huber import Huber
from fedfit_common.losses.quantile import Quantile
from fedfit_common.losses.squared import Squared

type Loss = Annotated[Huber | Quantile | Squared, Field(discriminator="kind")]

__all__ = ["Huber", "Loss", "Quantile", "Squared"]
