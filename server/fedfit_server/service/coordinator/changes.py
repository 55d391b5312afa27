"""Tells coroutines that something changed, from whichever thread changed it."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class _Watcher:
    run: str | None
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def wake(self) -> None:
        self.loop.call_soon_threadsafe(self.changed.set)


class Changes:
    def __init__(self) -> None:
        self._watchers: set[_Watcher] = set()
        self._closed = False

    def notify(self, run: str | None = None) -> None:
        """This run changed or, without one, a site did."""
        for watcher in self._watchers.copy():
            if watcher.run in (None, run):
                watcher.wake()

    async def watch(self, run: str | None = None) -> AsyncIterator[None]:
        """Yields at once, then after changes to this run or, without one, to anything.

        Changes within a pause count as one. Ends when the server shuts down.
        """
        watcher = _Watcher(run)
        self._watchers.add(watcher)
        try:
            while not self._closed:
                yield
                await asyncio.sleep(PAUSE_SECONDS)
                await watcher.changed.wait()
                watcher.changed.clear()
        finally:
            self._watchers.discard(watcher)

    def close(self) -> None:
        self._closed = True
        self.notify_all()

    def notify_all(self) -> None:
        for watcher in self._watchers.copy():
            watcher.wake()
