"""How the loss changes with a family's dispersion."""

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.release import Release
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Term, Total
from fedfit_common.errors import Refused, Rule
from fedfit_common.protocol.fitting import Dispersion
from fedfit_common.schema import Array


class DispersionSums(RowSums[Dispersion]):
    def answer(self, design: Design, disclose: bool) -> Release:
        if disclose:
            raise Refused.by(Rule.METHOD, "a negative binomial model is only for your own data")
        return super().answer(design, disclose)

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        at = self.question.at
        return {"slope": Total(at.loss.dispersion_slope(block.y, block.predictor(at, shift)))}
