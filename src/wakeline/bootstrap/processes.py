"""Deliver what is queued when the process ends: by returning, by Ctrl-C or by SIGTERM.

Ctrl-C needs no handler, since `KeyboardInterrupt` ends in a normal exit.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from wakeline.diagnostics.faults import contained
from wakeline.export.sink import open_sinks
from wakeline.store import active, exits

PATIENCE = 1.3
"""Seconds that the exit waits for a collector or a store that makes no progress."""
MAX_EXIT = 8.0
"""Seconds that it waits for one that is working through a burst. Docker kills after 10."""

_finish: Callable[[float], object] | None = None


def install(finish: Callable[[float], object]) -> None:
    """`finish(timeout)` flushes every signal and the store."""
    global _finish
    _finish = finish
    if _at_exit not in exits.hooks:
        exits.hooks.append(_at_exit)
    exits.watch_worker_exit()
    _replace_handler(signal.SIG_DFL, _on_sigterm)


def uninstall() -> None:
    global _finish
    _finish = None
    _replace_handler(_on_sigterm, signal.SIG_DFL)


def _replace_handler(old: object, new: "signal._HANDLER") -> None:
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGTERM) is old:
        with contained("handling SIGTERM"):
            signal.signal(signal.SIGTERM, new)


def _at_exit() -> None:
    if _finish is None:
        return
    deadline = time.monotonic() + MAX_EXIT
    sinks = list(open_sinks)
    for sink in sinks:
        sink.hand_over(PATIENCE)
    before = sum(sink.at_risk() for sink in sinks)
    _finish(PATIENCE)
    active.flush_at_exit()
    while 0 < (left := sum(sink.at_risk() for sink in sinks)) < before:
        if time.monotonic() + PATIENCE > deadline:
            break
        before = left
        for sink in sinks:
            sink.flush(PATIENCE)
    for sink in sinks:
        sink.close(0)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    # A host's own handler may call the one that it replaced. The host then decides what follows.
    if signal.getsignal(number) is not _on_sigterm:
        return
    # The first process of a container ignores a signal that it does not handle.
    if os.getpid() == 1:
        return
    signal.signal(number, signal.SIG_DFL)  # so that a second one ends the wait
    exits.when_safe(_finish_and_die)


def _finish_and_die() -> None:
    try:
        exits.finish()
    finally:
        signal.raise_signal(signal.SIGTERM)
