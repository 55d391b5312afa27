"""A limit on how often something may happen."""

import time


class Rate:
    """A bucket that fills at `per_second`, and holds `burst`."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._level, self._time = burst, time.monotonic()

    def allows(self) -> bool:
        now = time.monotonic()
        self._level = min(self._level + (now - self._time) * self._per_second, self._burst)
        self._time = now
        if self._level < 1:
            return False
        self._level -= 1
        return True
