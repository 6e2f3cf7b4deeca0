"""Let a wide `map` have its next rows ready while it waits for the model.

A row needs a seat only while it is being made. Claiming it before, and publishing it after, then
happen in the waits and not between one call and the next.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable

WIDE = 128
"""The concurrency from which that work on a wave of rows adds up to a delay."""


class NotStarted(Exception):
    """The item was still waiting for its turn when the job stopped."""


class Seats:
    when_full: Callable[[], None] | None = None
    """Called the first time that every seat is taken, which shows that the job waits for the model."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._closed = False

    async def take(self) -> None:
        await self._free.acquire()
        if self._closed:
            self._free.release()
            raise NotStarted
        if (tell := self.when_full) is not None and self._free.locked():
            self.when_full = None
            tell()

    def leave(self) -> None:
        self._free.release()

    def close(self) -> None:
        """Turn away every row that has no seat yet. Any thread may call this."""
        self._closed, self.when_full = True, None
