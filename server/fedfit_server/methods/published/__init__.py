from fedfit_server.federation import Federation
from fedfit_server.problem import Problem
from fedfit_server.results.result import Estimate


def fit(federation: Federation, problem: Problem, notes: list[str]) -> list[Estimate]:
    raise NotImplementedError
