"""A fitted model, however it was fitted."""

import warnings
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedfit import output, prediction
from fedfit_common.errors import DataError, StudyError
from fedfit_common.schema import Array
from fedfit_server.results import plots
from fedfit_server.results.nesting import LikelihoodRatio, likelihood_ratio
from fedfit_server.results.result import Estimate, Result
from fedfit_server.results.summary import Summary, alerts, title

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure


class Model:
    """What `fedfit.fit`, `fedfit.load` and a server return. `result` holds all that it knows.

    For a list of quantiles, each fitted value gains a first axis with an entry for each.
    A value that does not apply, such as alpha without a penalty, is None.
    """

    def __init__(self, result: Result) -> None:
        self.result = result
        if not result.converged:
            from sklearn.exceptions import ConvergenceWarning

            warnings.warn(" ".join(alerts(result)), ConvergenceWarning, stacklevel=3)

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        return f"<fedfit.Model: {title(self.result)}, {state}>"

    @property
    def converged(self) -> bool:
        return self.result.converged

    @property
    def exact(self) -> bool:
        """False if a site's guards changed any sum. A note then says by about how much."""
        return self.result.exact

    @property
    def n_rounds(self) -> int:
        return len(self.result.rounds)

    @property
    def names(self) -> list[str]:
        """Of the entries of `coef`, a matrix's row by row."""
        return self.result.names

    @property
    def coef(self) -> Any:
        return self._each(lambda estimate: estimate.coef.reshape(self.result.shape))

    @property
    def intercept(self) -> Any:
        return self._each(attrgetter("intercept"))

    @property
    def alpha(self) -> Any:
        return self._each(attrgetter("alpha"))

    @property
    def threshold(self) -> Any:
        return self._each(attrgetter("threshold"))

    @property
    def bandwidth(self) -> Any:
        return self._each(attrgetter("bandwidth"))

    @property
    def rank(self) -> Any:
        return self._each(self.result.rank)

    @property
    def statistics(self) -> dict[str, float]:
        """Those that apply, such as "r_squared", "deviance" and "aic"."""
        return self.result.estimates[0].statistics

    @property
    def inflation(self) -> dict[str, float]:
        """Each term's variance inflation factor, where there are standard errors."""
        inference = self.result.estimates[0].inference
        return inference.inflation if inference else {}

    def _each(self, get: Callable[[Estimate], object]) -> Any:
        values = [get(estimate) for estimate in self.result.estimates]
        several = isinstance(self.result.plan.study.quantile, tuple)
        return np.array(values) if several and values[0] is not None else values[0]

    def summary(self, level: float = 0.95) -> Summary:
        return Summary(self.result, level)

    def predict(self, data: Any, site: str | None = None) -> Array:
        """For a file, a data frame or an array X: a value for each row or matrix, in order.

        A list of quantiles gives a column for each, and they never cross. A row with missing
        inputs gives NaN. `site` says whose effect to use, for a formula with `site()`.
        """
        return prediction.predict(self.result, data, site).values

    def predict_survival(self, data: Any, times: Any, site: str | None = None) -> Array:
        """Of a Cox model: for each row and time, the chance of no event by then.

        It is NaN beyond the follow-up. `site` says whose baseline to use, for `strata(site())`.
        """
        return prediction.predict(self.result, data, site, times).values

    def predict_frame(self, data: Any, site: str | None = None) -> pd.DataFrame:
        """The same in named columns, beside the keys of a [matrix] study's observations.

        Predictions for the rows of a pandas frame keep its index.
        """
        import pandas as pd

        predictions = prediction.predict(self.result, data, site)
        by_row = isinstance(data, pd.DataFrame) and not predictions.keys
        return pd.DataFrame(predictions.columns(), data.index if by_row else None)

    def plot(self, kind: str | None = None) -> Figure:
        """`kind` is "coefficients", "quantiles", "matrix", "residuals", "tuning" or "convergence";
        by default the first of these that suits the model."""
        from plotly.graph_objects import Figure

        specs = plots.figures(self.result)
        if kind is not None and kind not in specs:
            hint = ". Residuals need `residual_bins` in the study" * (kind == "residuals")
            raise StudyError(f"this model has no {kind!r} plot; it has: {', '.join(specs)}{hint}")
        return Figure(specs[kind or next(iter(specs))]).update_layout(template="none")

    def report(self, path: Path | str) -> None:
        """Write one HTML file that opens without a network."""
        from fedfit_server.results.report import report

        output.write(path, report(self.result))

    def save(self, path: Path | str) -> None:
        """As JSON, for `fedfit.load` and `fedfit predict`."""
        output.write(path, self.result.model_dump_json())


def load(path: Path | str) -> Model:
    """Read a saved model. The file is plain data: loading it runs nothing."""
    try:
        result = Result.from_json(Path(path).read_bytes())
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    return Model(result)


def compare(one: Model, other: Model) -> LikelihoodRatio:
    """The likelihood-ratio test between two nested models of the same rows, in either order."""
    return likelihood_ratio(one.result, other.result)


def for_python(result: object) -> Any:
    """A saved model gains its methods. Other results have their own."""
    return Model(result) if isinstance(result, Result) else result
