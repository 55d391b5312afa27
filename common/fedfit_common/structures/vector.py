"""A coefficient for each column."""

from fedfit_common.structures.base import Structure


class Vector(Structure):
    penalties = None, "lasso", "scad", "mcp"
    adjective = ""
    listed = True
    separable = False
    plots = "coefficients", "quantiles"

    def names(self) -> list[str]:
        return [f"x{j}" for j in range(self.width)]
