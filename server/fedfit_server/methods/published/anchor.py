"""The site whose rows shape the surrogate."""

from typing import cast

from fedfit_common.errors import DataError
from fedfit_common.protocol.envelope import Question, Sums
from fedfit_common.schema import Array
from fedfit_server.federation.federation import Federation
from fedfit_server.methods.problem import Problem
from fedfit_server.methods.published.settings import Settings

_MAX_REVISIONS = 8


class Anchor:
    """The largest of the sites that the server hosts or, if it hosts none, of all."""

    def __init__(self, federation: Federation, problem: Problem) -> None:
        self.federation = federation
        sizes = {site: cast(int, facts["rows"]) for site, facts in problem.facts.items()}
        links = [link for link in federation.links if sizes[link.name]]
        if not links:
            raise DataError('no site has rows enough for a fit of its own; use method = "newton"')
        self.name = max(links, key=lambda link: (link.hosted, sizes[link.name])).name
        self.rows = sizes[self.name]

    def ask(self, question: Question) -> Sums:
        return self.federation.ask(question, [self.name])

    def own_fit(self, settings: Settings) -> tuple[Array, Settings]:
        """The anchor's fit, repeated until its residuals bear out the settings behind it."""
        self.federation.phase = "tuning"
        theta, fitted = settings.problem.start(), None
        for _ in range(_MAX_REVISIONS):
            loss, alpha = settings.loss(self.rows), settings.alpha(self.rows)
            if (loss, alpha) != fitted:
                theta = mean_fit(self.ask(settings.local_fit(theta, loss, alpha)))
                fitted = loss, alpha
            revised = settings.revised(theta, self.ask(settings.gradient(theta, loss)), self.rows)
            if revised is settings:
                break
            settings = revised
        return theta, settings


def mean_fit(fit: Sums) -> Array:
    """The theta of an answer to LocalFit; for several sites, its mean by rows."""
    return fit["theta"] / float(fit["rows"])
