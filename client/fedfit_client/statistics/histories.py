"""When a site's rows start and stop: exactly for own data, and by interval under guards."""

from typing import cast

import numpy as np

from fedfit_client.data.design import Design
from fedfit_client.data.timed import TimedDesign
from fedfit_client.release import Release
from fedfit_client.statistics.base import Statistic
from fedfit_common.errors import Refused, Rule, StudyError
from fedfit_common.protocol.survival import Histories, LifeTable
from fedfit_common.survival import follow_up


class CountsByInterval(Statistic[LifeTable]):
    def answer(self, design: Design, disclose: bool) -> Release:
        """The guards answer in its place, since it is they who choose the intervals."""
        raise StudyError("a study of times needs a policy at all of its sites, or at none")


class OwnHistories(Statistic[Histories]):
    def answer(self, design: Design, disclose: bool) -> Release:
        if disclose:
            raise Refused.by(Rule.METHOD, "patients' times never leave a served site")
        block, at = cast(TimedDesign, design).blocks, self.question.at
        eta = block.predictor(at, block.shift(self.center)) if at else np.zeros(len(block.y))
        weights = block.weigh(np.ones(len(eta)))
        return Release(facts={"histories": follow_up.pack(block.rows, eta, weights)})
