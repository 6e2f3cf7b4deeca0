"""Have Python's garbage collector run less often while a large job does.

A job's steps leave no cycles, but at the default pace the collector walks each of them three times.
"""

from __future__ import annotations

import gc

_DURING_JOBS = 50_000
_jobs: set[int] = set()
_usual = 0


def relax(job: object) -> None:
    global _usual
    if not _jobs:
        _usual = gc.get_threshold()[0]
        if 0 < _usual < _DURING_JOBS:
            gc.set_threshold(_DURING_JOBS)
    _jobs.add(id(job))


def restore(job: object) -> None:
    """A setting that the program has made in the meantime stays."""
    if id(job) in _jobs:
        _jobs.discard(id(job))
        if not _jobs and gc.get_threshold()[0] == _DURING_JOBS:
            gc.set_threshold(_usual)
