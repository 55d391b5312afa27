"""The latest few results of a computation, which consecutive questions share."""

from collections.abc import Callable, Hashable
from typing import Any


class Memo:
    """Needs no lock: a race costs only a repeated computation."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, Any] = {}

    def get[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        value: T | None = self._values.pop(key, None)
        if value is None:
            value = compute()
        self._values[key] = value
        for stale in list(self._values)[: -self._size]:
            self._values.pop(stale, None)
        return value
