"""Residuals in bins of the fitted value. Bins are sets of patients, so they leave as a table."""

from collections.abc import Iterator

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.data.figures import Figure, Tabulation
from fedfit_client.release import Release
from fedfit_client.statistics.base import Tabulated
from fedfit_common.errors import StudyError
from fedfit_common.protocol.fitting import Bins

_NAMES = {
    "size": ("rows", 0),
    "rows": ("fitted", 0),
    "total": ("fitted", 1),
    "squares": ("fitted", 2),
    "hidden": ("fitted", 3),
    "residuals": ("residuals", 1),
    "residual_squares": ("residuals", 2),
    "withheld": ("residuals", 3),
}


class BinnedResiduals(Tabulated[Bins]):
    def check(self) -> None:
        if list(self.question.edges) != sorted(self.question.edges):
            raise StudyError("edges must ascend")

    def tabulate(self, design: Design) -> Tabulation:
        eta, y, scores = design.total(self._by_row).weights.values()
        edges, loss = self.question.edges, self.question.at.loss
        places = np.searchsorted(edges, eta)

        def figures() -> Iterator[Figure]:
            yield Figure("rows", "", np.ones(len(eta), bool))
            for place in range(len(edges) + 1):
                yield Figure("fitted", "fitted values", rows := places == place, eta)
                if not edges:
                    continue
                if loss.binary and design.weights is None:  # the guards then see a few events
                    expected = float(loss.mean(eta[rows]).mean()) if rows.any() else 0
                    yield Figure("residuals", "residuals", rows, y, expected)
                else:
                    yield Figure("residuals", "residuals", rows, scores)

        return Tabulation(design.ids, design.patients, figures, _NAMES, {})

    def _by_row(self, block: Block) -> Release:
        at = self.question.at
        eta = block.predictor(at, block.shift(self.center))
        scores = block.weigh(at.loss.score(block.y, eta))
        return Release(weights={"eta": eta, "y": block.y, "scores": scores})
