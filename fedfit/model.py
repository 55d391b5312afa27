"""A fitted model, however it was fitted."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from fedfit import output
from fedfit_common.errors import DataError, StudyError
from fedfit_common.schema import Array
from fedfit_server.results import plots
from fedfit_server.results.result import Result
from fedfit_server.results.summary import Summary, alerts

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Model:
    """Making one from a fit that did not converge raises scikit-learn's ConvergenceWarning."""

    def __init__(self, result: Result) -> None:
        self.result = result
        if not result.converged:
            from sklearn.exceptions import ConvergenceWarning

            warnings.warn(" ".join(alerts(result)), ConvergenceWarning, stacklevel=3)

    def summary(self, level: float = 0.95) -> Summary:
        return Summary(self.result, level)
