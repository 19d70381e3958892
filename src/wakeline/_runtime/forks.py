"""Carry threads, locks and connections safely across `fork`.

A child inherits locks whose holders do not exist in it, and SQLite's belief that it holds file
locks that were not inherited. So a fork waits for delicate work, and the child starts afresh.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from wakeline._runtime.faults import contained

MAX_WAIT = 5.0

_aware: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()
_gate = threading.RLock()
_busy_threads: set[int] = set()


class ForkAware:
    """Holds state that belongs to one process. `start_afresh` builds it, and again in a child."""

    def __init__(self) -> None:
        self.start_afresh()
        with _gate:
            _aware.add(self)

    def start_afresh(self) -> None:
        raise NotImplementedError

    def before_fork(self) -> None:
        pass


@contextmanager
def postponed() -> Iterator[None]:
    """Make another thread's fork wait for this block."""
    thread = threading.get_ident()
    if thread in _busy_threads:
        yield
        return
    try:
        with _gate:
            _busy_threads.add(thread)
        yield
    finally:
        _busy_threads.discard(thread)


def _before() -> None:
    _gate.acquire()
    deadline = time.monotonic() + MAX_WAIT
    while _busy_threads - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)
    for holder in list(_aware):
        with contained("preparing to fork"):
            holder.before_fork()


def _in_parent() -> None:
    _gate.release()


def _in_child() -> None:
    global _gate
    _gate = threading.RLock()
    _busy_threads.clear()
    for holder in list(_aware):
        with contained("starting a forked process"):
            holder.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
