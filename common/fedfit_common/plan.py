"""A study made exact: all that a site needs to build the same columns as every other."""

from fedfit_common.schema import Schema
from fedfit_common.study import Study


class Plan(Schema):
    study: Study

    def names(self, shape: tuple[int, ...]) -> list[str]:
        """A name for each design column, matrices in row-major order. No intercept."""
        if len(shape) == 2:
            return [f"x[{i},{j}]" for i in range(shape[0]) for j in range(shape[1])]
        return [f"x{j}" for j in range(shape[0])]

    def groups(self) -> dict[str, list[int]]:
        """The design columns of each formula term, for joint tests."""
        return {}
