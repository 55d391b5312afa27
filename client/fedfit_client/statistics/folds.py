"""Which cross-validation fold each row is in."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.hashing import scramble, told_apart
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
        return scramble(block.patients + fold.seed) % FOLDS
    # Rounding hides the last digits, which depend on how the rows are split over sites.
    # Clipping hides how far out an outlier is.
    fitted = block.predictor(fold.key, shift) - fold.key.intercept
    response = (block.y - fold.key.intercept).clip(-100 * fold.unit, 100 * fold.unit)
    keys = (np.arctan((response - fitted) / fold.unit) * 2**22).astype(np.int64)
    return told_apart(keys) % FOLDS  # identical rows must not all share a fold
