"""What a site works out over a design's rows. To add one, subclass `Statistic` and list it."""

from typing import Any

from fedfit_client.data.design import Design
from fedfit_client.statistics.base import Statistic
from fedfit_client.statistics.dispersion import DispersionSums
from fedfit_client.statistics.errors import ErrorSums
from fedfit_client.statistics.gradient import GradientSums
from fedfit_client.statistics.hessian import CovarianceSums, HessianSums
from fedfit_client.statistics.intercepts import LeastSquaresSums, QuadratureSums
from fedfit_client.statistics.local_fit import LocalModel
from fedfit_client.statistics.moments import LatticeSums, MeanSums, SpreadSums, TailSums
from fedfit_client.statistics.sandwich import InfluenceSums, ScoreSums
from fedfit_common.protocol.envelope import Question

_BY_QUESTION: dict[str, type[Statistic[Any]]] = {
    "open": MeanSums,
    "spread": SpreadSums,
    "gradient": GradientSums,
    "hessian": HessianSums,
    "covariances": CovarianceSums,
    "tails": TailSums,
    "dispersion": DispersionSums,
    "reml": LeastSquaresSums,
    "quadrature": QuadratureSums,
    "scores": ScoreSums,
    "influence": InfluenceSums,
    "lattice": LatticeSums,
    "errors": ErrorSums,
    "fit": LocalModel,
}


def statistic(question: Question, design: Design) -> Statistic[Any]:
    """Raises StudyError for a question that does not suit the design."""
    return _BY_QUESTION[question.kind](question, design.shape)
