"""The forms that a sum over rows can take. Each is worked out from the row weights that it
declares, so a statistic cannot release what it has not declared."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from fedfit_client.data.block import Block
from fedfit_common.protocol import triangle
from fedfit_common.schema import Array, Indices


@dataclass(slots=True)
class Term(ABC):
    """The sum of each row's weight times some function of z = (1, x − shift)."""

    weights: Array
    _: KW_ONLY
    tells: Callable[[], list[Array]] | None = None
    """Other weightings that disclose as much, for the guards to judge in place of `weights`."""

    @abstractmethod
    def over(self, block: Block, shift: Array) -> Array: ...

    def disclosed(self) -> list[Array]:
        return list(np.atleast_2d(self.weights)) if self.tells is None else self.tells()


class Total(Term):
    """Σ w; for weights of shape (k, n), k of them."""

    def over(self, block: Block, shift: Array) -> Array:
        return np.asarray(self.weights.sum(axis=-1))


class Linear(Term):
    """Σ w·z."""

    def over(self, block: Block, shift: Array) -> Array:
        return block.weighted_sum(self.weights, shift)


@dataclass(slots=True)
class Products(Term):
    """The upper triangle of Σ w·zz', on the intercept and `columns`. No weight is negative."""

    columns: Indices | None

    def over(self, block: Block, shift: Array) -> Array:
        weights = None if (self.weights == 1).all() else self.weights
        return triangle.pack(block.weighted_products(weights, shift, self.columns))


@dataclass(slots=True)
class Special(Term):
    """Any other function of z. `total` is handed the weights."""

    total: Callable[[Array], Array]

    def over(self, block: Block, shift: Array) -> Array:
        return np.asarray(self.total(self.weights))
