"""A step whose answer is put together from unnamed steps that run at once."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from ..providers.usage import spending
from ..store.journal import Journal
from ..store.records import Entry
from . import scope, tally
from .execute import execute_alone
from .fanout import stops_job
from .output import Answer
from .plan import journal_of
from .scope import Ledger, Scope
from .step import Outcome, Step

_AT_ONCE = 16


class CompositeStep(Step):
    """The pieces are stored by themselves, so a changed or interrupted whole pays only for the rest."""

    @abstractmethod
    def pieces(self) -> Sequence[Step]: ...

    @abstractmethod
    def join(self, values: list[Any]) -> Answer: ...

    def describe(self) -> Entry:
        return {"summary": self.summary()}

    def check_ready(self) -> None:
        """Left to the pieces, which may all be stored."""

    def estimate(self, output_tokens: int | None) -> float | None:
        pieces, _ = self._entered_pieces(journal_of(self), Ledger())
        stored = {piece: latest for piece in pieces if (latest := journal_of(piece).latest)}
        written = spending([reply for version in stored.values() for reply in version.replies]).usage
        each = written.output_tokens // len(stored) if stored else None
        costs = [piece.estimate(each) for piece in pieces if piece not in stored or self.policy == "force"]
        return None if None in costs else sum(filter(None, costs))

    def _entered_pieces(self, journal: Journal, ledger: Ledger) -> tuple[Sequence[Step], Scope]:
        # Each deletion of the file asks for new pieces too.
        deletions = sum(entry["kind"] == "discard" for entry in journal.entries)
        inside = scope.current.get().within(f"pieces {deletions and (journal.key, deletions)}").at(ledger, 0)
        pieces = self.pieces()
        for piece in pieces:
            piece.enter(inside)
        return pieces, inside

    async def make(self, journal: Journal) -> Answer:
        pieces, inside = self._entered_pieces(journal, ledger := Ledger())
        token = scope.current.set(inside)
        try:
            outcomes = await _all(pieces)
        except BaseException:
            ledger.give_back()
            raise
        finally:
            scope.current.reset(token)
        self.worked = not all(outcome.reused for outcome in outcomes)
        replies = [
            {**reply, "response": None, "piece": outcome.step.ticket and outcome.step.ticket.identity}
            for outcome in outcomes
            for reply in outcome.replies
        ]
        await self.record(journal, {"kind": "rewind", "keep": 0}, *replies)
        return self.join([outcome.value for outcome in outcomes])


async def _uncounted(piece: Step) -> Outcome:
    """The whole is one step in the tally, as it is when it is reused and in a plan."""
    outcome, counted = await execute_alone(piece), tally.current.get()
    counted.reused -= outcome.reused
    counted.made -= not outcome.reused
    return outcome


async def _all(steps: Sequence[Step]) -> list[Outcome]:
    """A failure is raised only when the others have finished, since those are paid for."""
    slots, errors = asyncio.Semaphore(_AT_ONCE), list[Exception]()

    async def run(step: Step) -> Outcome | None:
        async with slots:
            try:
                return None if errors and stops_job(errors[-1]) else await _uncounted(step)
            except Exception as error:
                errors.append(error)
                return None

    outcomes = await asyncio.gather(*map(run, steps))
    if errors:
        raise errors[0]
    return [outcome for outcome in outcomes if outcome is not None]
