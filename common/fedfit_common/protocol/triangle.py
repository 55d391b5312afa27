"""A symmetric matrix travels as its upper triangle, row by row."""

import math

import numpy as np

from fedfit_common.schema import Array


def pack(matrix: Array) -> Array:
    return np.asarray(matrix[np.tri(len(matrix), dtype=bool).T])


def side(triangle: Array) -> int:
    return math.isqrt(2 * len(triangle))


def unpack(triangle: Array) -> Array:
    upper = np.tri(side(triangle), dtype=bool).T
    matrix = np.empty(upper.shape)
    matrix[upper] = matrix.T[upper] = triangle
    return matrix
