"""A framework's timeout for a tool or a node stands still while a person is asked inside it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent import futures
from contextlib import asynccontextmanager, contextmanager
from types import ModuleType
from typing import Any

import wrapt

from wakeline.integrations.patching import Patches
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


class _Pool(futures.ThreadPoolExecutor):
    def submit(self, *args: Any, **kwargs: Any) -> Any:
        return _Future(super().submit(*args, **kwargs))


class _Future(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def result(self, timeout: float | None = None) -> Any:
        future, call = self.__wrapped__, scope.current()
        if timeout is None or call is None:
            return future.result(timeout)
        deadline = time.monotonic() - call.seconds_waited + timeout
        while not future.done() and (left := deadline + call.seconds_waited - time.monotonic()) > 0:
            futures.wait([future], max(left, POLL_SECONDS if call.waiting else 0))
        return future.result(0)


class _Threads(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The same for `ThreadPoolExecutor`, or for the packages above it."""

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        return _Threads(found) if name in ("futures", "ThreadPoolExecutor") else found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _Pool(*args, **kwargs)


def hold_in(patches: Patches, module: ModuleType) -> None:
    stand_ins = {"asyncio": Asyncio, "concurrent": _Threads, "ThreadPoolExecutor": _Threads}
    for name in stand_ins.keys() & vars(module):
        patches.replace(module, name, stand_ins[name])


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
