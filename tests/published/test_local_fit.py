import numpy as np
import pytest

from fedfit_client.data.design import Design
from fedfit_client.statistics import statistic
from fedfit_common.errors import StudyError
from fedfit_common.families import Quantile, Squared
from fedfit_common.protocol.fitting import Point
from fedfit_common.protocol.local import LocalFit

X = np.random.default_rng(0).normal(size=(40_000, 2)) + np.array([1.7e9, 0])
DESIGN = Design.of(X, 5 + 2 * (X[:, 0] - 1.7e9) - X[:, 1])
SOUND = {"at": Point(loss=Squared(), coef=[0.0, 0]), "unit": [1.0, 1], "alpha": 0, "fixed": []}


def test_fits_across_blocks_of_rows_far_from_zero():
    sums = statistic(LocalFit(center=[1.7e9, 0], **SOUND), DESIGN).answer(DESIGN, False).sums
    np.testing.assert_allclose(sums["theta"] / sums["rows"], [5, 2, -1], atol=1e-6)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"unit": [1.0, 0]}, "unit must be 2 positive"),
        ({"center": [1.0]}, "center has shape"),
        ({"gradient": [1.0, 1]}, "gradient must be 3"),
        ({"fixed": [3]}, "fixed must be"),
        ({"penalty": "nuclear"}, "needs matrix"),
        ({"at": Point(loss=Quantile(quantile=0.5, bandwidth=1), coef=[0.0, 0])}, "must be 0"),
    ],
)
def test_a_malformed_question_is_refused_by_its_cause(wrong, cause):
    with pytest.raises(StudyError, match=cause):
        statistic(LocalFit(**SOUND | wrong), DESIGN)
