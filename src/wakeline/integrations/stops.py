"""Keep a stop from passing for a failure in another library's retries, fallbacks and handlers."""

import asyncio
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from wakeline.calls import exceptions
from wakeline.integrations.patching import Patches
from wakeline.pipeline import scope
from wakeline.schema.errors import ApprovalDenied, RunStopped

Function = Callable[..., Any]

# The result that a model gets for a call which a stop left open, when the conversation moves on
NOT_RUN = "This call was not run, because the run was stopped."


def is_final(error: object) -> bool:
    """Trying again would only be refused again, or ask a person who has said no."""
    if not isinstance(error, BaseException):
        return False
    return isinstance(error, ApprovalDenied) or exceptions.stop_behind(error) is not None


def never_retried(wrapped: Function, _: object, args: Any, kwargs: Any) -> Any:
    """Wraps a function that is given an error, and says whether to try again."""
    return not any(map(is_final, (*args, *kwargs.values()))) and wrapped(*args, **kwargs)


def never_handled(wrapped: Function, _: object, args: Any, kwargs: Any) -> Any:
    """Wraps a function that is given an error to handle. A stop is raised in its place."""
    for given in (*args, *kwargs.values()):
        if isinstance(given, BaseException) and (stop := exceptions.stop_behind(given)):
            raise stop
    return wrapped(*args, **kwargs)


def never_logged(patches: Patches, *loggers: str) -> None:
    """These loggers report as a failure whatever exception their library is handling."""

    def is_no_stop(record: logging.LogRecord) -> bool:
        error = sys.exc_info()[1]
        return record.levelno < logging.WARNING or not (error and exceptions.stop_behind(error))

    for logger in map(logging.getLogger, loggers):
        logger.addFilter(is_no_stop)
        patches.on_undo(partial(logger.removeFilter, is_no_stop))


class Escaping(asyncio.CancelledError):
    """Carries a stop past the `except Exception` of a layer that has no function to wrap.

    The layer takes it for a cancellation, and so lets go of what it holds for the call.
    """

    def __init__(self, stop: RunStopped) -> None:
        self.stop = stop


@contextmanager
def escaping() -> Iterator[None]:
    """Goes below such a layer, and needs `landing` above it."""
    try:
        yield
    except RunStopped as stop:
        raise Escaping(stop) from None


@contextmanager
def landing() -> Iterator[None]:
    try:
        yield
    except Escaping as escaped:
        raise escaped.stop from None


def within(block: Callable[[], Any], function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` in `block()`. If that gives a coroutine, it is awaited in one too."""

    async def awaited() -> Any:
        with block():
            return await result

    with block():
        result = function(*args, **kwargs)
    return awaited() if inspect.iscoroutine(result) else result


def may_be_continuing() -> bool:
    """Whether the code here may be repeating a call that was stopped, with the same prompt."""
    call = scope.current()
    if call and call.run and not call.run.root.call.ended_ns:
        return call.run.root.attempt > 1 or call.run.root.was_stopped
    return bool(scope.labels(call).next_run_id)
