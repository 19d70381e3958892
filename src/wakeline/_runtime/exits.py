"""Finish writing when the process ends, also in a multiprocessing worker, which skips `atexit`."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from wakeline._runtime.faults import contained
from wakeline._runtime.interrupts import contextmanager

hooks: list[Callable[[], object]] = []
"""Called at the end, last first."""

flushers: list[Callable[[float], bool]] = []
"""What `flush()` drains beside its own, each within the seconds that it is given."""

before_work: list[Callable[[], object]] = []
"""Each is called once, when the process first has something to lose."""

_watching_pid = _working_pid = 0
_thread = threading.local()


def finish() -> None:
    for hook in reversed(hooks.copy()):
        with contained("finishing at exit"):
            hook()


def work_begins() -> None:
    global _working_pid
    _working_pid = os.getpid()
    with contained("preparing for SIGTERM"):
        for prepare in before_work.copy():
            before_work.clear()
            prepare()


def has_worked() -> bool:
    return _working_pid == os.getpid()


def watch_worker_exit(*, at_work: bool = True) -> None:
    global _watching_pid
    if at_work:
        work_begins()
    util = sys.modules.get("multiprocessing.util")
    if util and hasattr(util, "Finalize") and _watching_pid != os.getpid():
        _watching_pid = os.getpid()
        _add_finalizer(finish)
        # A worker clears its finalisers as it starts, then calls these.
        util.register_after_fork(finish, _add_finalizer)


def _add_finalizer(callback: Callable[[], None]) -> None:
    import multiprocessing.util

    def in_workers_only() -> None:
        if multiprocessing.parent_process():
            callback()

    multiprocessing.util.Finalize(None, in_workers_only, exitpriority=-1000)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back `when_safe` for this block, which has locks that a flush would wait for."""
    if getattr(_thread, "held_back", None) is not None:
        yield
        return
    held_back: list[Callable[[], None]] = []
    try:
        _thread.held_back = held_back
        yield
    finally:
        _thread.held_back = None
        for action in held_back:
            action()


def when_safe(action: Callable[[], None]) -> None:
    """For a signal handler: act now, or as soon as the interrupted code has let go of the store."""
    held_back = getattr(_thread, "held_back", None)
    if held_back is None:
        action()
    else:
        held_back.append(action)


def _at_exit() -> None:
    finish()
    # Python forgets an unhandled Ctrl-C when an import evaluates source text, as the exporter's
    # does. It would then exit with 1, not by SIGINT. This reminds it.
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


# Registered on import, so that it runs after the program's own handlers, which may make spans.
atexit.register(_at_exit)
