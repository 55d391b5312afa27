"""How long to pause between attempts."""

import random
from collections.abc import Iterator

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0


def pauses() -> Iterator[float]:
    """Doubling, and jittered so that those who lost a peer together do not return together."""
    pause = FIRST_PAUSE
    while True:
        yield pause * random.uniform(0.75, 1)
        pause = min(2 * pause, LONGEST_PAUSE)
