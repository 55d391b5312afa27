"""Which cross-validation fold each row is in."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_common.protocol.fitting import FOLDS, Fold
from fedfit_common.schema import Array, Indices


def members(block: Block, fold: Fold, shift: Array) -> Array:
    """1 for the rows that the fold selects, else 0."""
    key = (fold.key.coef.tobytes(), fold.key.intercept, fold.unit, fold.seed)
    index = block.vectors.get(key, lambda: _assign(block, fold, shift))
    selected: Array = ((index == fold.index) == fold.inside).astype(np.float64)
    return selected


def _assign(block: Block, fold: Fold, shift: Array) -> Indices:
    if block.patients is not None:
        return _scramble(block.patients + fold.seed) % FOLDS
    # Rounding hides the last digits, which depend on how the rows are split over sites.
    # Clipping hides how far out an outlier is.
    fitted = block.predictor(fold.key, shift) - fold.key.intercept
    response = (block.y - fold.key.intercept).clip(-100 * fold.unit, 100 * fold.unit)
    keys = (np.arctan((response - fitted) / fold.unit) * 2**22).astype(np.int64)
    order = np.argsort(keys, kind="stable")
    repeat = np.empty_like(keys)  # identical rows must not all share a fold
    repeat[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return _scramble(keys + (repeat << 32)) % FOLDS


def _scramble(keys: Indices) -> Indices:
    """The SplitMix64 finaliser."""
    z = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> 31)) >> 1).astype(np.int64)
