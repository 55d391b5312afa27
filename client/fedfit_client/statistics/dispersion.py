"""How the loss changes with a family's dispersion."""

from fedfit_client.data.block import Block
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Term, Total
from fedfit_common.protocol.fitting import Dispersion
from fedfit_common.schema import Array


class DispersionSums(RowSums[Dispersion]):
    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        at = self.question.at
        return {"slope": Total(at.loss.dispersion_slope(block.y, block.predictor(at, shift)))}
