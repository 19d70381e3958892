"""Waits, threads and tasks on whichever event loop is running: asyncio's or trio's.

anyio runs on one of the two. Neither trio nor anyio is imported unless the host has done so.
"""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Work = Callable[[], Awaitable[object]]

# asyncio holds its tasks weakly, and these must outlive a handle that is dropped.
_tasks: set[asyncio.Task[None]] = set()


class Flag(Protocol):
    def set(self) -> None: ...
    async def wait(self) -> object: ...


class Loop(Protocol):
    """Two are equal if they stand for the same loop."""

    def call_soon(self, function: Callable[[], object]) -> None:
        """From any thread. Raises `RuntimeError` if the loop has ended."""

    def is_running(self) -> bool: ...
    def current_task(self) -> object: ...
    def flag(self) -> Flag: ...
    async def sleep(self, seconds: float) -> None: ...

    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        """Raises `TimeoutError`."""

    def spawn(self, work: Work, then: Callable[[], object]) -> Callable[[], object]:
        """Start a task, and return what cancels it. `then` is called however it ends."""

    def submit(self, work: Callable[[], None]) -> None:
        """Give `work` to the loop's threads. Nothing cancels it, and the loop waits for it."""

    def shield(self) -> AbstractContextManager[object]:
        """Keep out a cancel scope, which would otherwise cancel every wait inside it."""

    def run_another(self, work: Callable[[], Any]) -> Any:
        """Run `work` on a new loop of the same library, in this thread."""


class _Asyncio:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Asyncio) and other._loop is self._loop

    def __hash__(self) -> int:
        return hash(self._loop)

    def call_soon(self, function: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(function)

    def is_running(self) -> bool:
        return self._loop.is_running()

    def current_task(self) -> object:
        return asyncio.current_task()

    def flag(self) -> Flag:
        return asyncio.Event()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        async with asyncio.timeout(seconds):
            return await work

    def spawn(self, work: Work, then: Callable[[], object]) -> Callable[[], object]:
        async def run() -> None:
            await work()

        task = self._loop.create_task(run())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        task.add_done_callback(lambda _: then())
        return task.cancel

    def submit(self, work: Callable[[], None]) -> None:
        self._loop.run_in_executor(None, work)

    def shield(self) -> AbstractContextManager[object]:
        anyio = sys.modules.get("anyio")
        return anyio.CancelScope(shield=True) if anyio else nullcontext()

    def run_another(self, work: Callable[[], Any]) -> Any:
        return asyncio.run(work())


class _Trio:
    def __init__(self, trio: Any) -> None:
        self._trio, self._token = trio, trio.lowlevel.current_trio_token()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Trio) and other._token is self._token

    def __hash__(self) -> int:
        return hash(self._token)

    def call_soon(self, function: Callable[[], object]) -> None:
        self._token.run_sync_soon(partial(copy_context().run, function))

    def is_running(self) -> bool:
        try:
            self.call_soon(lambda: None)
        except RuntimeError:
            return False
        return True

    def current_task(self) -> object:
        return self._trio.lowlevel.current_task()

    def flag(self) -> Flag:
        flag: Flag = self._trio.Event()
        return flag

    async def sleep(self, seconds: float) -> None:
        await self._trio.sleep(seconds)

    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        with self._trio.move_on_after(max(seconds, 0)):
            return await work
        raise TimeoutError

    def spawn(self, work: Work, then: Callable[[], object]) -> Callable[[], object]:
        scope = self._trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                then()

        self._trio.lowlevel.spawn_system_task(run, context=copy_context())
        cancel: Callable[[], object] = scope.cancel
        return cancel

    def submit(self, work: Callable[[], None]) -> None:
        async def run() -> None:
            with self.shield():
                await self._trio.to_thread.run_sync(work)

        try:
            self._trio.lowlevel.spawn_system_task(run)
        except RuntimeError:  # trio is closing the last async generators, and starts no task
            work()

    def shield(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = self._trio.CancelScope(shield=True)
        return scope

    def run_another(self, work: Callable[[], Any]) -> Any:
        return self._trio.run(work)


def running() -> Loop | None:
    """The event loop that this thread is running, if any."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        loop = None
    # Either library can run as a guest of the other, so the current task decides.
    if (trio := sys.modules.get("trio")) and not (loop and asyncio.current_task(loop)):
        with suppress(RuntimeError, AttributeError):  # not in a task, or still being imported
            trio.lowlevel.current_task()
            return _Trio(trio)
    return _Asyncio(loop) if loop else None


def current() -> Loop:
    if (loop := running()) is None:
        raise RuntimeError("wakeline can only wait under asyncio, trio or anyio")
    return loop


def is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    trio = sys.modules.get("trio")
    return isinstance(error, (asyncio.CancelledError, getattr(trio, "Cancelled", ())))


def waker(flag: Flag) -> Callable[..., None]:
    """A function that sets the current loop's `flag` from any thread."""
    loop = current()

    def wake(*_: object) -> None:
        with suppress(RuntimeError):  # the loop has ended
            loop.call_soon(flag.set)

    return wake


async def until_done(future: Future[Any]) -> None:
    """Cancelling this wait leaves the future alone."""
    done = current().flag()
    future.add_done_callback(waker(done))
    await done.wait()


def start_thread(
    function: Callable[[], T], submit: Callable[[Callable[[], None]], object] | None = None
) -> Future[T]:
    """Call `function` with the caller's context, on one of the loop's threads or by `submit`."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result = function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    (submit or current().submit)(partial(copy_context().run, work))
    return future


async def in_thread(
    function: Callable[[], T], undo: Callable[[BaseException], object] | None = None
) -> T:
    """Wait for `function` on a thread. A cancelled caller leaves at once, and the thread goes on.

    If `function` then succeeds, `undo` is called with the cancellation, also on a thread.
    """
    future = start_thread(function)
    try:
        await until_done(future)
    except BaseException as error:
        if undo:
            undoing = partial(copy_context().run, partial(undo, error))
            after = partial(future.add_done_callback, lambda _: future.exception() or undoing())
            if future.done() and running():
                start_thread(after)
            else:
                after()
        raise
    return future.result()


async def clean_up_in_thread(function: Callable[[], object], error: BaseException | None) -> None:
    """As `in_thread`, but it also waits inside a cancel scope that has been cancelled.

    If `error` is a cancellation it gets a new thread, as all the loop's may wait for the store.
    """
    cancelled = error is not None and is_cancellation(error)
    future = start_thread(function, _on_a_new_thread if cancelled else None)
    with current().shield():
        await until_done(future)
    future.result()


def _on_a_new_thread(work: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work, name="wakeline-cleanup", daemon=False).start()
    except RuntimeError:  # the interpreter is exiting, or is out of threads
        work()
