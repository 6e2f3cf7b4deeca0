"""The record of one request: its replies, tool results and answers, in the order in which they came.

Entries are only ever appended, and the state is whatever replaying them gives. docs/store-format.md
describes each kind.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import NamedTuple

from . import records
from .blobs import Blobs
from .records import Entry

_NO_CALLS: frozenset[int] = frozenset()


class Exchange:
    """One reply, and what became of it."""

    __slots__ = ("rejection", "reply", "results", "started")

    def __init__(self, reply: Entry) -> None:
        self.reply = reply
        self.rejection: str | None = None
        self.started: frozenset[int] = _NO_CALLS
        self.results: dict[int, Entry] = {}

    def without(self, calls: list[int]) -> Exchange:
        copy = Exchange(self.reply)
        copy.rejection, copy.started = self.rejection, self.started - set(calls)
        copy.results = {index: result for index, result in self.results.items() if index not in calls}
        return copy


class Version(NamedTuple):
    """A content that the output has had. `replies` is every reply that was paid for on the way to it."""

    number: int
    entry: Entry
    content: bytes
    exchanges: list[Exchange]
    replies: list[Entry]

    @property
    def edited(self) -> bool:
        return bool(self.entry["kind"] == "edit")


class Journal:
    """`exchanges` and `replies` are the work done since the last answer."""

    def __init__(self, blobs: Blobs, key: str) -> None:
        self.blobs, self.key = blobs, key
        self.request: Entry | None = None
        self.versions: dict[int, Version] = {}
        self.latest: Version | None = None
        self.exchanges: list[Exchange] = []
        self.replies: list[Entry] = []
        self.failure: Entry | None = None  # how the step gave up, if nothing has been tried since
        self.publication: Entry | None = None
        self.published = False
        self._lock = threading.Lock()
        data = blobs.read_blob(key)
        self.exists = data is not None
        self._torn = not (data or b"\n").endswith(b"\n")
        self.entries = records.parse(key, data) if data else []
        for entry in self.entries:
            # What follows a lost line may point at nothing, which makes this step a miss and no more.
            with suppress(LookupError, TypeError):
                self._apply(entry)

    def add(self, *entries: Entry) -> None:
        with self._lock:
            if self.blobs.keeps:
                data = b"\n" * self._torn + records.encode(entries)
                self._torn = True  # in case this write fails halfway
                self.blobs.append_blob(self.key, data)
                self._torn = False
            self.entries += entries
            for entry in entries:
                self._apply(entry)

    def replace_publication(self, entry: Entry) -> None:
        """Only the newest publication matters, so a name that is rewritten often stays quick to open."""
        entries = [kept for kept in self.entries if kept["kind"] not in ("publish", "published")]
        self.blobs.write_blob(self.key, records.encode([*entries, entry]))
        self.entries, self._torn = [*entries, entry], False
        self._apply(entry)

    def next_number(self) -> int:
        return max(self.versions, default=0) + 1

    def _apply(self, entry: Entry) -> None:
        match entry["kind"]:
            case "request":
                self.request, self.versions, self.latest = entry, {}, None
                self.exchanges, self.replies = [], []
            case "publish":
                self.publication, self.published = entry, False
            case "published":
                self.published = True
            case _ if self.request is None:
                pass
            case "reply":
                self.exchanges.append(Exchange(entry))
                self.replies.append(entry)
                self.failure = None
            case "answer":
                self._add_version(entry, self.exchanges, self.replies)
                self.exchanges, self.replies = [], []
            case "edit":
                base = self.versions.get(entry["of"])
                entry = {**entry, "unparsed": True} if base and "unparsed" in base.entry else entry
                self._add_version(entry, base.exchanges if base else [], base.replies if base else [])
            case "rejected":
                self.exchanges[-1].rejection = entry["error"]
            case "abandoned":
                self.failure = entry if "type" in entry else None
                while self.exchanges and self.exchanges[-1].rejection is not None:
                    self.exchanges.pop()
            case "tool_started":
                self.exchanges[entry["turn"]].started |= {entry["call"]}
            case "tool_withdrawn":
                self.exchanges[entry["turn"]].started -= {entry["call"]}
            case "tool_result":
                self.exchanges[entry["turn"]].results[entry["call"]] = entry
            case "rewind":
                self._rewind(entry)
            case "discard":
                self.latest = None

    def _add_version(self, entry: Entry, exchanges: list[Exchange], replies: list[Entry]) -> None:
        content = records.unpack(self.blobs, entry)
        if content is not None:
            self.latest = Version(entry["version"], entry, content, exchanges, replies)
            self.versions[self.latest.number] = self.latest

    def _rewind(self, entry: Entry) -> None:
        self.failure = None
        source = self.versions[entry["version"]].exchanges if "version" in entry else self.exchanges
        self.exchanges = source[: entry["keep"]]
        if self.exchanges:
            self.exchanges[-1] = self.exchanges[-1].without(entry.get("redo", []))
        self.replies = [exchange.reply for exchange in self.exchanges]
