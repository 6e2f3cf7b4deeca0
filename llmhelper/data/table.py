"""Rows that have all been read and checked, and wait in a temporary file instead of in memory."""

from __future__ import annotations

import marshal
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from tempfile import SpooledTemporaryFile
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Row = dict[str, Any]
_GROUP = 64
_BYTES_IN_MEMORY = 2**20


class Spool(Generic[T]):
    """Plain values, which several loops can go through at once."""

    def __init__(self, values: Iterable[T]) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._edges, self._size, values = [0], 0, iter(values)
        while group := list(islice(values, _GROUP)):
            self._edges.append(self._edges[-1] + self._file.write(marshal.dumps(group)))
            self._size += len(group)

    def __iter__(self) -> Iterator[T]:
        for start, end in pairwise(self._edges):
            self._file.seek(start)
            yield from marshal.loads(self._file.read(end - start))

    def __len__(self) -> int:
        return self._size


class Table:
    """A fault in the last row has cost no call for the first, and a change to the file no longer matters."""

    def __init__(self, columns: list[str], rows: Callable[[], Iterator[Row]], size: int) -> None:
        self.columns, self._rows, self._size = columns, rows, size

    def first(self, most: int) -> Table:
        return Table(self.columns, self._rows, min(self._size, most))

    def __iter__(self) -> Iterator[Row]:
        return islice(self._rows(), self._size)

    def __len__(self) -> int:
        return self._size
