"""Robust and quantile regression across sites that cannot pool their rows."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedfit_common import __version__

if TYPE_CHECKING:
    from fedfit.estimators.cox import CoxRegressor
    from fedfit.estimators.logistic import LogisticClassifier
    from fedfit.estimators.poisson import PoissonRegressor
    from fedfit.estimators.regressors import HuberRegressor, MatrixRegressor, QuantileRegressor
    from fedfit.model import Model, compare, load
    from fedfit.remote import connect
    from fedfit.sources import read
    from fedfit.studies import describe, fit, survival
    from fedfit_common.errors import DataError, FedfitError, SiteError, StudyError
    from fedfit_common.study.definition import Study

__all__ = [
    "CoxRegressor",
    "DataError",
    "FedfitError",
    "HuberRegressor",
    "LogisticClassifier",
    "MatrixRegressor",
    "Model",
    "PoissonRegressor",
    "QuantileRegressor",
    "SiteError",
    "Study",
    "StudyError",
    "__version__",
    "compare",
    "connect",
    "describe",
    "fit",
    "load",
    "read",
    "survival",
]

# Imported on first use, so that the command line and a site start without scikit-learn.
_HOMES = {
    "fedfit.estimators.cox": ("CoxRegressor",),
    "fedfit.estimators.logistic": ("LogisticClassifier",),
    "fedfit.estimators.poisson": ("PoissonRegressor",),
    "fedfit.estimators.regressors": ("HuberRegressor", "MatrixRegressor", "QuantileRegressor"),
    "fedfit.model": ("Model", "compare", "load"),
    "fedfit.remote": ("connect",),
    "fedfit.sources": ("read",),
    "fedfit.studies": ("describe", "fit", "survival"),
    "fedfit_common.errors": ("DataError", "FedfitError", "SiteError", "StudyError"),
    "fedfit_common.study.definition": ("Study",),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'fedfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
