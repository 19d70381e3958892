"""Tell the program's interrupts from our own errors.

A signal handler runs between any two instructions of the main thread, and what it raises comes
out there. It may be of any class, so only its traceback shows where it came from.
"""

import contextlib
import inspect
import signal
import sys
from itertools import pairwise
from traceback import walk_tb
from types import FrameType, TracebackType


def is_interrupt(error: BaseException) -> bool:
    """Whether it is Ctrl-C, a timeout or kill of gevent's, or was raised by a signal handler."""
    if isinstance(error, KeyboardInterrupt):
        return True
    if not isinstance(error, Exception) and type(error).__module__.startswith(_GREEN):
        return True
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return any(_handles_a_signal(frame, caller) for caller, frame in pairwise(frames))


_GREEN = ("gevent", "greenlet", "eventlet")


def _handles_a_signal(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts, and may since have been replaced."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    if rest and type(more := values.get(rest)) is tuple:
        given += more
    if any(type(number) is int and at is caller for number, at in pairwise(given)):
        return True
    if all(name in values for name in (*names, *filter(None, [rest]))):
        return False
    # It has deleted its arguments, as some styles ask for those that are unused.
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)


def pass_on() -> None:
    """Call it first in an `except` block that would swallow or convert what it has caught."""
    if (error := sys.exception()) is not None and is_interrupt(error):
        raise error


class suppress(contextlib.suppress):
    """For `Exception` and `OSError`, which take in the `TimeoutError` that handlers often raise."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        return super().__exit__(kind, error, trace) and not (error and is_interrupt(error))
