"""How well a model predicts."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Term, Total
from fedfit_common.errors import StudyError
from fedfit_common.protocol.fitting import Errors
from fedfit_common.schema import Array


class ErrorSums(RowSums[Errors]):
    def rows(self, design: Design) -> Design:
        if not self.question.held_out:
            return design
        if design.held_out is None:
            raise StudyError("the study holds no rows out")
        return design.held_out

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        at = self.question.at
        errors = at.loss.errors(block.y, block.predictor(at, shift))
        wanted = {name: Total(w) for name, w in errors.items() if name not in self.question.omit}
        ones = np.ones(len(block.y))
        if block.weights is not None:
            wanted["count"] = Total(ones, sampled=False)
        return {"rows": Total(ones), **wanted}
