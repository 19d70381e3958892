"""`stream()`: run an agent in the background and read its events as they happen."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar, overload

from wakeline.events import loops
from wakeline.events.event import Event
from wakeline.events.feed import Feed
from wakeline.gates.watcher import signal
from wakeline.pipeline import scope
from wakeline.pipeline.records import Signal, live
from wakeline.pipeline.subscribers import Tap
from wakeline.schema.errors import ConfigurationError

P = ParamSpec("P")
T = TypeVar("T")


@overload
def stream(fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> "Stream[T]": ...
@overload
def stream(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Stream[T]": ...
def stream(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Stream[Any]":
    """Start `fn(*args, **kwargs)` and return at once.

    An async function runs as a task of the current event loop. Any other gets a thread, and so
    does an async one when there is no loop.
    """
    if not callable(fn):
        raise ConfigurationError(
            f"stream() takes a function, not a {type(fn).__name__}: "
            "write stream(agent, question), not stream(agent(question))"
        )
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise ConfigurationError(
            "stream() cannot take a generator function, which runs only as it is read: "
            "pass a function that reads it"
        )
    return Stream(partial(fn, *args, **kwargs))


class _Listener(Tap):
    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.run_id: str | None = None

    def hear(self, event: Event) -> None:
        if self.run_id is None and event.kind in ("run.started", "run.resumed"):
            self.run_id = event.run_id
        self.feed.put(event)

    def abort(self) -> None:
        self.aborted = True
        for run in live.copy().values():
            if self in run.labels.taps:
                signal(run, Signal("abort", "cancelled"))


class Stream(Generic[T]):
    """A call in progress. Read `events` with `for` or `async for`, then take the result."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.events = Feed(self._wait)
        self._listener = _Listener(self.events)
        self._loop = loops.running()
        self._task: tuple[loops.Loop, Callable[[], object]] | None = None  # and what cancels it
        self._outcome: Future[Callable[[], T]] = Future()
        self._outcome.set_running_or_notify_cancel()  # so that no waiter's timeout cancels it
        copy_context().run(self._start, call)

    @property
    def run_id(self) -> str | None:
        """The id of the outermost run, once it has started."""
        return self._listener.run_id

    def done(self) -> bool:
        """Whether the call has returned or raised."""
        return self._outcome.done()

    def result(self, timeout: float | None = None) -> T:
        """Return or raise what a direct call would. In async code, `await` the stream instead.

        After `timeout` seconds it raises `TimeoutError`, and the call goes on.
        """
        if not self.done():
            finished = threading.Event()
            self._outcome.add_done_callback(lambda _: finished.set())
            if not self._wait(finished, timeout):
                raise TimeoutError(
                    f"the call is still running after {timeout} seconds: wait again, or cancel() it"
                )
        return self._outcome.result()()

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            try:
                yield from loops.until_done(self._outcome).__await__()
            except BaseException as error:
                if loops.is_cancellation(error):
                    self.cancel()
                raise
        return self.result()

    def cancel(self) -> bool:
        """Stop the call, and return whether it was still going.

        Async code is cancelled as any task is. A thread cannot be interrupted, so its run is
        aborted: the next model or tool call raises `RunAborted`.
        """
        if self.done():
            return False
        if self._task is None:
            self._listener.abort()
            return True
        loop, cancel = self._task
        if loop == loops.running():
            cancel()
        else:
            with suppress(RuntimeError):  # its loop has closed
                loop.call_soon(cancel)
        return True

    def _start(self, call: Callable[[], Any]) -> None:
        labels = scope.labels(scope.current())
        scope.open_labels.set(labels._replace(taps=(*labels.taps, self._listener)))
        if self._loop and inspect.iscoroutinefunction(call):
            self._start_task(call)
        else:
            # Not a daemon: like a direct call, it finishes before the program ends.
            run = copy_context().run
            threading.Thread(
                target=run, args=(self._call, call), name="wakeline-stream", daemon=False
            ).start()

    def _call(self, call: Callable[[], Any]) -> None:
        try:
            value = call()
            if not inspect.isawaitable(value):
                self._finish(lambda: value)
            elif self._loop and self._loop.is_running():
                self._loop.call_soon(partial(self._start_task, lambda: value))
            else:
                asyncio.run(self._in_own_loop(value))
        except BaseException as error:
            self._finish(partial(_raise, error))

    async def _in_own_loop(self, awaitable: Awaitable[Any]) -> None:
        self._start_task(lambda: awaitable)
        await loops.until_done(self._outcome)

    def _start_task(self, call: Callable[[], Awaitable[Any]]) -> None:
        # trio's own exception means something only inside the scope that was cancelled.
        outcome: Callable[[], Any] = partial(_raise, asyncio.CancelledError())

        async def run() -> None:
            nonlocal outcome
            # Caught here, as a task would raise `SystemExit` into the host's loop.
            try:
                value = await call()
            except BaseException as error:
                if isinstance(error, asyncio.CancelledError) or not loops.is_cancellation(error):
                    outcome = partial(_raise, error)
            else:
                outcome = lambda: value  # noqa: E731

        loop = loops.current()
        cancel = loop.spawn(run, then=lambda: self._finish(outcome))
        self._task = (loop, cancel)
        if self._listener.aborted:
            cancel()

    def _finish(self, outcome: Callable[[], T]) -> None:
        if not self.done():
            self._outcome.set_result(outcome)
        self.events.end()

    def _wait(self, ready: threading.Event, timeout: float | None = None) -> bool:
        if self._task and self._task[0] == loops.running():
            raise RuntimeError(
                "this would block the event loop that runs the agent: "
                "use `async for event in handle.events` and `await handle`"
            )
        try:
            return ready.wait(timeout)
        except KeyboardInterrupt:  # it would have stopped a direct call too
            self.cancel()
            raise


def _raise(error: BaseException) -> Any:
    raise error
