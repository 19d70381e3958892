"""Keep the garbage collector from ending spans.

It can run a stream's finaliser in the middle of any code, also code that holds a lock which
ending a span needs. Such work waits here for the next call, the end of a run, or a flush.
"""

import gc
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller

from wakeline._runtime import lost_interrupts
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.pipeline.records import LiveRun

postponed: deque[Callable[[], None]] = deque()
# Each ends calls that nothing else will, such as those of streams that were left half read.
at_the_end: list[Callable[[], None]] = []
# The same for a run that is ending with model calls still open.
at_run_end: list[Callable[[LiveRun], None]] = []


class _Collector(threading.local):
    """Reading `start` or `stop` notes that phase, without running any Python code.

    A signal that arrives during a collection would be handled in such code, and the collector
    would discard what its handler raises.
    """

    at_work = False
    start = property(methodcaller("__setattr__", "at_work", True))
    stop = property(methodcaller("__setattr__", "at_work", False))


collector = _Collector()
_note = partial(getattr, collector)


class _Watch(Part):
    stage = Stage.PATCHES

    def __init__(self) -> None:
        self._stop_catching = lost_interrupts.catch()

    def close(self) -> None:
        self._stop_catching()
        with suppress(ValueError):
            gc.callbacks.remove(_note)


def watch() -> None:
    """Call it before making something whose finaliser runs our code."""
    if _note not in gc.callbacks:
        gc.callbacks.append(_note)
        runtime.put(_Watch())


def catch_up() -> None:
    while postponed and not collector.at_work:
        try:
            conclude = postponed.popleft()
        except IndexError:  # another thread took the last one
            return
        conclude()


def end_open_calls() -> None:
    """The process is about to exit, or wakeline to shut down."""
    for end in at_the_end:
        end()
    catch_up()
