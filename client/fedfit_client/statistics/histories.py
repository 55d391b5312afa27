"""The statistics that rest on the order of a site's rows in time, and are no sums over rows."""

from typing import cast

import numpy as np

from fedfit_client.data.design import Design
from fedfit_client.data.timed import TimedDesign
from fedfit_client.release import Release
from fedfit_client.statistics.base import Statistic
from fedfit_common.errors import Refused, Rule
from fedfit_common.protocol.survival import Histories
from fedfit_common.survival import follow_up


class OwnHistories(Statistic[Histories]):
    def answer(self, design: Design, disclose: bool) -> Release:
        if disclose:
            raise Refused.by(Rule.METHOD, "patients' times never leave a served site")
        block, at = cast(TimedDesign, design).blocks, self.question.at
        eta = block.predictor(at, block.shift(self.center)) if at else np.zeros(len(block.y))
        return Release(facts={"histories": follow_up.pack(block.rows, eta)})
