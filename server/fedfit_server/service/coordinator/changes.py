"""Tells coroutines that something changed, from whichever thread changed it."""

import asyncio
from collections.abc import AsyncIterator

PAUSE_SECONDS = 0.05


class Changes:
    def __init__(self) -> None:
        self._watchers: dict[asyncio.Event, tuple[asyncio.AbstractEventLoop, str | None]] = {}
        self._closed = False

    def notify(self, run: str | None = None) -> None:
        """This run changed or, without one, something that may concern them all."""
        for changed, (loop, watched) in self._watchers.copy().items():
            if run in (None, watched):
                loop.call_soon_threadsafe(changed.set)

    async def watch(self, run: str | None = None) -> AsyncIterator[None]:
        """Yields at once, then after changes, until shutdown. Those within a pause count as one."""
        self._watchers[changed := asyncio.Event()] = asyncio.get_running_loop(), run
        try:
            while not self._closed:
                yield
                await asyncio.sleep(PAUSE_SECONDS)
                await changed.wait()
                changed.clear()
        finally:
            del self._watchers[changed]

    def close(self) -> None:
        self._closed = True
        self.notify()
