"""Penalties on the coefficients."""

from fedfit_common.penalties.base import Penalty
from fedfit_common.penalties.concave import Concave, mcp, scad
from fedfit_common.penalties.lasso import Lasso
from fedfit_common.penalties.nuclear import Nuclear

__all__ = ["Concave", "Lasso", "Nuclear", "Penalty", "mcp", "scad"]
