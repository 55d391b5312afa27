"""Knots at pooled quantiles, for splines that give only their degrees of freedom.

A few Fourier coefficients of x, wrapped round a circle, give a smooth distribution function.
So no site sorts its values or sends one, and no knot is a patient's value.
"""

import math

import numpy as np

from fedfit_common.errors import DataError, Rule
from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.setup import MAX_WAVES, Waves
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Federation

BOUNDARY = 0.05
"""The share of the rows beyond each outer knot."""
_MAX_ROUNDS = 100
_ANGLES = np.linspace(-np.pi, np.pi, 4001)


def place(
    federation: Federation, study: Study, rest: tuple[str, ...], notes: list[str]
) -> dict[str, tuple[float, ...]]:
    """A round for the means and spreads, and then one or two for most distributions."""
    formula = study.terms(rest)
    if not (splines := formula.unknotted if formula else {}):
        return {}
    question = Waves(study=study, rest=rest, frames=dict.fromkeys(splines, (0, 1)))
    frames, count = _first_frames(question, federation.ask(question)), MAX_WAVES
    for _ in range(_MAX_ROUNDS):
        with federation.expecting([Rule.EXPOSURE] if count > 2 else []) as refusals:
            sums = federation.ask(question.model_copy(update={"frames": frames, "count": count}))
        if refusals:
            count -= 1
            continue
        means = (sums["waves"] / sums["present"]).reshape(len(frames), count, 2)
        waves = dict(zip(frames, means, strict=True))
        better = {label: _reframed(frame, waves[label]) for label, frame in frames.items()}
        if not (unsettled := [label for label in frames if better[label] != frames[label]]):
            break
        frames = better
    else:
        raise _alike(unsettled[0])
    knots = {}
    for label, spline in splines.items():
        shares = np.linspace(0, 1, len(spline.names) + 1).clip(BOUNDARY, 1 - BOUNDARY)
        digits = 5 - math.floor(math.log10(frames[label][1]))  # whatever the order of the sums
        found = _quantiles(frames[label], waves[label], shares).tolist()
        knots[label] = tuple(round(knot, digits) for knot in found)
        if len(set(knots[label])) < len(found):
            raise _alike(label)
        notes.append(
            f"{label} has knots={list(knots[label])}, at the smoothed quantiles "
            f"{', '.join(f'{share:.3g}' for share in shares)} over all sites."
        )
    return knots


def _first_frames(question: Waves, sums: Sums) -> dict[str, tuple[float, float]]:
    frames = {}
    for index, label in enumerate(question.frames):
        rows, total, squares = (float(sums[key][index]) for key in ("present", "total", "squares"))
        if rows < 1.5 or not squares:
            raise _alike(label)
        mean = total / rows
        frames[label] = mean, math.sqrt(max(squares / rows - mean**2, 1e-14 * mean**2))
    return frames


def _reframed(frame: tuple[float, float], waves: Array) -> tuple[float, float]:
    """The waves resolve what lies within about a scale of the centre."""
    shares = np.array([BOUNDARY, 0.25, 0.5, 0.75, 1 - BOUNDARY])
    low, lower, median, upper, high = _quantiles(frame, waves, shares).tolist()
    scale = max(0.75 * (upper - lower), min((high - low) / 20, frame[1]), 1e-300)
    return (
        frame
        if abs(median - frame[0]) < scale / 4 and 0.6 < scale / frame[1] < 1.6
        else (median, scale)
    )


def _quantiles(frame: tuple[float, float], waves: Array, shares: Array) -> Array:
    below = (_ANGLES + np.pi) / (2 * np.pi)
    for k, (cos, sin) in enumerate(waves, 1):
        below += (cos * np.sin(k * _ANGLES) + sin * ((-1) ** k - np.cos(k * _ANGLES))) / (k * np.pi)
    # Sorting takes the ripples out of a function that ought to ascend.
    return np.asarray(frame[0] + frame[1] * np.tan(np.interp(shares, np.sort(below), _ANGLES) / 2))


def _alike(label: str) -> DataError:
    return DataError(
        f"{label} has nearly the same value in all rows, so its quantiles give no knots. "
        "Declare them, as in knots=[30, 50, 70], or use cut()"
    )
