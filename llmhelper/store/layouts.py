"""The form in which an edit of a JSON or YAML output was first used, so that reformatting it is no change."""

from __future__ import annotations

import time
from contextlib import suppress

from ..errors import StoreError
from . import records
from .artifact import DATA_SUFFIXES, meaning
from .blobs import Blobs


def key_of(name: str, data: bytes) -> str | None:
    """The same for every layout of the data. None for a file of another kind."""
    if not name.lower().endswith(DATA_SUFFIXES) or isinstance(found := meaning(name, data), bytes):
        return None
    return f"{records.history_folder(name)}layout-{records.digest(found.encode())}.jsonl"


def first_used(blobs: Blobs, name: str, data: bytes) -> bytes:
    """What to hand on for an edited file. If its data is new, that is the file itself, from now on."""
    if (key := key_of(name, data)) is None:
        return data
    for entry in records.parse(key, blobs.read_blob(key) or b""):
        with suppress(LookupError):
            if (kept := records.unpack(blobs, entry)) and key_of(name, kept) == key:
                return kept
    keep(blobs, name, data)
    return data


def keep(blobs: Blobs, name: str, data: bytes) -> None:
    """It has a record of its own, so it needs no claim."""
    if key := key_of(name, data):
        entry = {"kind": "layout", "format": records.FORMAT, "name": name, "time": time.time()}
        with suppress(StoreError):  # a store that cannot be written still replays
            blobs.write_blob(key, records.encode([entry | records.pack(blobs, data)]))
