from abc import abstractmethod

from fedfit_common.schema import Array, Schema


class BaseLoss(Schema):
    """A convex function of the residual r = y − fitted, applied row by row."""

    @abstractmethod
    def value(self, r: Array, score: Array | None = None) -> Array:
        """Passing the scores at r, where they are known, saves working them out again."""

    @abstractmethod
    def score(self, r: Array) -> Array:
        """The derivative in r."""

    @abstractmethod
    def curvature(self, r: Array) -> Array:
        """The second derivative in r, or a smooth stand-in for it."""

    @abstractmethod
    def prox(self, r: Array, step: float) -> Array:
        """The u that minimises step·value(u) + (u − r)²/2."""
