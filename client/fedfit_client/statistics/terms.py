"""The forms that a sum over rows can take. Each is worked out from the row weights that it
declares, so a statistic cannot release what it has not declared."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from fedfit_client.data.block import Block
from fedfit_common.protocol import triangle
from fedfit_common.schema import Array, Indices


@dataclass(slots=True)
class Term(ABC):
    """The sum of each row's weight times some function of z = (1, x − shift)."""

    weights: Array
    _: KW_ONLY
    degree: int = 0
    """Whether the weights multiply no covariate (0), each (1), or each pair (2)."""
    judged: bool = True
    """False for a plain sum that follows from others, or that must leave whatever the responses."""
    sampled: bool = True
    """Whether any sampling weights are yet to multiply them."""

    @abstractmethod
    def over(self, block: Block, shift: Array) -> Array: ...


class Total(Term):
    """Σ w; for weights of shape (k, n), k of them, which cannot be judged."""

    def over(self, block: Block, shift: Array) -> Array:
        return np.asarray(self.weights.sum(axis=-1))


@dataclass(slots=True)
class Linear(Term):
    """Σ w·z."""

    degree: int = field(default=1, kw_only=True)

    def over(self, block: Block, shift: Array) -> Array:
        return block.weighted_sum(self.weights, shift)


@dataclass(slots=True)
class Products(Term):
    """The upper triangle of Σ w·zz', on the intercept and `columns`. No weight is negative."""

    columns: Indices | None
    degree: int = field(default=2, kw_only=True)

    def over(self, block: Block, shift: Array) -> Array:
        weights = None if (self.weights == 1).all() else self.weights
        return triangle.pack(block.weighted_products(weights, shift, self.columns))


@dataclass(slots=True)
class Special(Term):
    """Any other function of z. `total` is handed the weights."""

    total: Callable[[Array], Array]

    def over(self, block: Block, shift: Array) -> Array:
        return np.asarray(self.total(self.weights))
