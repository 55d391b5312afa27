"""How coefficients are arranged. To add a structure, subclass `Structure` and list it here."""

from fedfit_common.structures.base import Structure
from fedfit_common.structures.matrix import Matrix
from fedfit_common.structures.vector import Vector

__all__ = ["Structure", "structure_of"]

_BY_AXES = {1: Vector, 2: Matrix}


def structure_of(shape: tuple[int, ...]) -> Structure:
    """For covariates of this shape in each row."""
    return _BY_AXES[len(shape)](shape)
