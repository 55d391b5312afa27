"""Maximum likelihood, by Newton's method on the coefficients and the variance together."""

import numpy as np

from fedfit_server.methods import variances
from fedfit_server.methods.mixed.marginal import Marginal, Standing

_MOST = 100
"""Intercepts then range over odds or rates of 1e±9, and quadrature loses its digits."""


def stand(at: Marginal, before: Standing | None) -> Standing:
    follow = -at.inverse @ at.cross  # how the best coefficients move with the variance
    slope = at.numbers["slope"] + float(at.cross @ at.step)
    bend = at.numbers["bend"] + float(at.cross @ follow)
    variance, obstacle = at.cautious(variances.newton(at.variance, at.whole, slope, bend)), ""
    if min(variance, at.variance) >= _MOST:
        obstacle = "The groups' spread grows without bound, as when few have differing responses."
    variance = min(variance, _MOST)
    change, value = variance - at.variance, at.numbers["value"]
    inverse = at.inverse + (np.outer(follow, follow) / bend if bend > 0 else 0)
    return Standing(
        at,
        at.moved(at.step + follow * change),
        variance,
        (abs(slope * change) - float(at.gradient @ at.step)) / 2,
        inverse,
        value=value,
        statistics={"aic": 2 * value + 2 * (len(at.step) + 1)},
        obstacle=obstacle,
    )
