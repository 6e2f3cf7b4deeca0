"""Which rows of a `map` may make their first call: none after it has stopped, and only so many at once."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

WIDE = 128
"""The concurrency from which the store work on a wave of rows adds up to a delay."""


class NotStarted(Exception):
    """The item was still waiting for its turn when the job stopped."""


class Admission:
    """With `seats`, the job may have more rows under way than its concurrency.

    A row needs a seat only while it is being made. Claiming it before, and publishing it after, then
    happen while the job waits for the model and not between one call and the next.
    """

    closed = False

    when_full: Callable[[], None] | None = None
    """Called the first time that every seat is taken, which shows that the job waits for the model."""

    def __init__(self, seats: int | None = None) -> None:
        self.seats = None if seats is None else asyncio.Semaphore(seats)

    async def enter(self) -> None:
        if self.seats is not None:
            await self.seats.acquire()
            if (tell := self.when_full) is not None and self.seats.locked():
                self.when_full = None
                tell()
        if self.closed:
            self.leave()
            raise NotStarted

    def leave(self) -> None:
        if self.seats is not None:
            self.seats.release()

    def close(self) -> None:
        """Any thread may call this."""
        self.closed, self.when_full = True, None
