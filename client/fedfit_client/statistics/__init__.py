"""What a site works out over a design's rows. To add one, subclass `Statistic` and list it."""

from typing import Any

from fedfit_client.data.design import Design
from fedfit_client.data.timed import TimedDesign
from fedfit_client.statistics import cox
from fedfit_client.statistics.base import Statistic
from fedfit_client.statistics.bins import BinnedResiduals
from fedfit_client.statistics.dispersion import DispersionSums
from fedfit_client.statistics.errors import ErrorSums
from fedfit_client.statistics.gradient import GradientSums
from fedfit_client.statistics.hessian import CovarianceSums, HessianSums
from fedfit_client.statistics.histories import CountsByInterval, OwnHistories
from fedfit_client.statistics.intercepts import InterceptSums
from fedfit_client.statistics.local_fit import LocalModel
from fedfit_client.statistics.moments import LatticeSums, MeanSums, SpreadSums, TailSums
from fedfit_client.statistics.sandwich import InfluenceSums, ScoreSums
from fedfit_common.errors import StudyError
from fedfit_common.protocol.envelope import Question

_BY_QUESTION: dict[str, type[Statistic[Any]]] = {
    "open": MeanSums,
    "spread": SpreadSums,
    "gradient": GradientSums,
    "hessian": HessianSums,
    "covariances": CovarianceSums,
    "tails": TailSums,
    "dispersion": DispersionSums,
    "intercepts": InterceptSums,
    "scores": ScoreSums,
    "influence": InfluenceSums,
    "lattice": LatticeSums,
    "errors": ErrorSums,
    "bins": BinnedResiduals,
    "fit": LocalModel,
}
_OVER_TIME: dict[str, type[Statistic[Any]]] = {
    "open": cox.TimedMeanSums,
    "spread": SpreadSums,
    "influence": cox.TimedInfluence,
    "histories": OwnHistories,
    "life_table": CountsByInterval,
    "risk_sets": cox.RiskSetSums,
    "gradient": cox.CoxGradient,
    "hessian": cox.CoxHessian,
    "scores": cox.CoxScores,
    "errors": cox.CoxErrors,
    "proportionality": cox.ProportionalitySums,
}


def statistic(question: Question, design: Design) -> Statistic[Any]:
    """Raises StudyError for a question that does not suit the design."""
    kinds = _OVER_TIME if isinstance(design, TimedDesign) else _BY_QUESTION
    if question.kind not in kinds:
        raise StudyError(f"the question {question.kind!r} does not suit the study's model")
    return kinds[question.kind](question, design.shape)
