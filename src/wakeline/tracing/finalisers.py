"""Keep the garbage collector from ending spans.

It can run a stream's finaliser in the middle of any code, also code that holds a lock which
ending a span needs. Such work waits here for the next call, the end of a run, or a flush.
"""

import gc
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident

postponed: deque[Callable[[], None]] = deque()
# Each ends calls that nothing else will, such as those of streams that were left half read.
at_the_end: list[Callable[[], None]] = []
_collecting_in: int | None = None


def _note(phase: str, _: object) -> None:
    global _collecting_in
    _collecting_in = get_ident() if phase == "start" else None


def watch() -> None:
    if _note not in gc.callbacks:
        gc.callbacks.append(_note)


def unwatch() -> None:
    with suppress(ValueError):
        gc.callbacks.remove(_note)


def collecting() -> bool:
    return _collecting_in is not None and _collecting_in == get_ident()


def catch_up() -> None:
    while postponed and not collecting():
        with suppress(IndexError):  # another thread took the last one
            postponed.popleft()()


def end_open_calls() -> None:
    """The process is about to exit, or wakeline to shut down."""
    for end in at_the_end:
        end()
    catch_up()
