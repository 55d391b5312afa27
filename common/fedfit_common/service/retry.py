"""The one policy for trying again."""

import math
import random
from collections.abc import Callable

import tenacity

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0


def pause(failures: int) -> float:
    """Doubling, and jittered so that those who lost a peer together do not return together."""
    return min(FIRST_PAUSE * 2 ** min(failures - 1, 32), LONGEST_PAUSE) * random.uniform(0.75, 1)


def retrying[**P, T](
    call: Callable[P, T], on: type[Exception], tell: Callable[[str], None], within: float = math.inf
) -> Callable[P, T]:
    """`call`, repeated after an error of that type. `tell` hears of each new cause."""
    told = None

    def tell_once(state: tenacity.RetryCallState) -> None:
        nonlocal told
        if (cause := str(state.outcome and state.outcome.exception())) != told:
            tell(told := cause)

    return tenacity.retry(
        retry=tenacity.retry_if_exception_type(on),
        wait=lambda state: pause(state.attempt_number),
        stop=tenacity.stop_after_delay(within),
        before_sleep=tell_once,
        reraise=True,
    )(call)
