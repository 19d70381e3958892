"""Tell the program's interrupts from our own errors, and stand in for what mishandles them.

A signal handler runs between any two instructions of the main thread, and what it raises comes
out there. It may be of any class, so only its traceback shows where it came from.
"""

import contextlib
import inspect
import signal
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from itertools import pairwise
from operator import methodcaller
from threading import TIMEOUT_MAX
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def is_interrupt(error: BaseException) -> bool:
    """Whether it is Ctrl-C, a timeout or kill of gevent's, or was raised by a signal handler."""
    if isinstance(error, KeyboardInterrupt):
        return True
    if not isinstance(error, Exception) and type(error).__module__.startswith(_GREEN):
        return True
    return interrupted_frame(error) is not None


_GREEN = ("gevent", "greenlet", "eventlet")


def interrupted_frame(error: BaseException) -> FrameType | None:
    """Where the signal was handled, if a handler written in Python raised it."""
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return next((at for at, frame in pairwise(frames) if _handles_a_signal(frame, at)), None)


def left_our_code(error: BaseException) -> bool:
    return any(package_of(frame) == "wakeline" for frame, _ in walk_tb(error.__traceback__))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _handles_a_signal(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts, and may since have been replaced."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    if rest and type(more := values.get(rest)) is tuple:
        given += more
    if any(type(number) is int and at is caller for number, at in pairwise(given)):
        return True
    # It may have deleted its arguments, or assigned to one, as a loop over the stack does.
    is_deleted = any(name not in values for name in (*names, *filter(None, [rest])))
    if is_deleted or any(each is caller for each in given):
        numbers: Iterable[int] = signal.valid_signals()
    else:
        numbers = (n for n in given[:-1] if type(n) is int and 0 < n < signal.NSIG)
    return any(_code_of(signal.getsignal(number)) is frame.f_code for number in numbers)


def _code_of(handler: object) -> object:
    while isinstance(handler, partial):
        handler = handler.func
    if callable(handler) and not inspect.isroutine(handler):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)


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


def contextmanager(
    function: Callable[P, Iterator[T]],
) -> Callable[P, contextlib.AbstractContextManager[T]]:
    """For a generator that holds a lock or a transaction. Only a `with` statement can use it.

    An interrupt in `contextlib`'s `__enter__` or `__exit__` leaves the generator at its `yield`
    for as long as the traceback lives. This one is closed when the statement is left.
    """
    make = contextlib.contextmanager(function)

    @wraps(function)
    def block(*args: P.args, **kwargs: P.kwargs) -> contextlib.AbstractContextManager[T]:
        return cast(contextlib.AbstractContextManager[T], _Block(make(*args, **kwargs)))

    return block


class _Block:
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return self._manager.__enter__()

    @property
    def __exit__(self) -> Any:
        # Only the statement holds `leave`. The callback is all C, so no signal is handled in it.
        leave: Any = partial(self._manager.__exit__)
        close = partial(next, map(methodcaller("close"), [self._manager.gen]))
        leave.watch = weakref.ref(leave, close)
        return leave


@contextmanager
def acquired(lock: Any, timeout: float) -> Iterator[bool]:
    """`with lock`, but it gives False if the lock is not free in time."""
    held: list[bool] = []
    try:
        # One call takes the lock and notes that, as a signal is handled after any call.
        held.extend(map(lock.acquire, [True], [min(max(timeout, 0), TIMEOUT_MAX)]))
        yield held[0]
    finally:
        if held == [True]:
            lock.release()
