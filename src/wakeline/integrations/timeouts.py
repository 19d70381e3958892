"""A framework's timeout for a tool or a node stands still while a person is asked inside it."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import wrapt

from wakeline.pipeline import scope

POLL_SECONDS = 0.05


@contextmanager
def _counting_down(seconds: float, expire: Callable[[], object]) -> Iterator[None]:
    """Call `expire` once the current call has been at work for that long."""
    loop, call = asyncio.get_running_loop(), scope.current()
    started = loop.time() - (call.seconds_waited if call else 0)

    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        left = seconds - (loop.time() - started - (call.seconds_waited if call else 0))
        if left > 0:
            timer = loop.call_later(max(left, POLL_SECONDS if call and call.waiting else 0), check)
        else:
            expire()

    timer = loop.call_later(seconds, check)
    try:
        yield
    finally:
        timer.cancel()


@asynccontextmanager
async def timeout(delay: float | None) -> AsyncIterator[asyncio.Timeout]:
    async with asyncio.timeout(None) as limit:
        with _counting_down(math.inf if delay is None else delay, lambda: limit.reschedule(0)):
            yield limit


class Asyncio(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands in for `asyncio` in the one module where a framework sets such a timeout."""

    def timeout(self, delay: float | None) -> Any:
        return timeout(delay)

    async def wait_for(self, work: Awaitable[Any], timeout: float | None) -> Any:
        async with self.timeout(timeout):
            return await work


class Anyio(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The same for `anyio`, on an asyncio loop."""

    @contextmanager
    def fail_after(self, delay: float | None, *args: Any, **kwargs: Any) -> Iterator[Any]:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            stoppable = None
        else:
            stoppable, delay = delay, None
        with self.__wrapped__.fail_after(delay, *args, **kwargs) as limit:
            if stoppable is None:
                yield limit
            else:
                with _counting_down(stoppable, lambda: setattr(limit, "deadline", -math.inf)):
                    yield limit
