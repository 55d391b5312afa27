"""scikit-learn estimators for data in this process."""

from fedfit.estimators.regressors import HuberRegressor, MatrixRegressor, QuantileRegressor

__all__ = ["HuberRegressor", "MatrixRegressor", "QuantileRegressor"]
