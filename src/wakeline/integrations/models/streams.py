"""Watch a stream's chunks go by, and end its span however the stream ends.

The caller keeps the client's own stream object. Nothing is read ahead, and the span is never
current while the caller has a chunk.
"""

import gc
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from wakeline._runtime import forks
from wakeline._runtime.faults import report
from wakeline.calls import finalisers
from wakeline.gates import budgets
from wakeline.integrations.models.exchange import Exchange, sending
from wakeline.pipeline.records import LiveRun

TAP = "_wakeline_tap"  # the attribute by which a stream or a response holds its tap

_NOTHING_TO_DO = nullcontext()
_open: "dict[int, weakref.ref[Tap]]" = {}


class Tap:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.on_end: list[Callable[[], object]] = []
        # A client closes its response from inside the last read, which is not the end yet.
        self._reading = False
        # A stream opened in an `except` block did not fail of that block's exception.
        self._handled_before = sys.exception()
        _open[id(self)] = weakref.ref(self)

    def follow(self, chunks: Iterable[Any], dropped: str = "abandoned") -> Iterator[Any]:
        """`dropped` is what it means when this generator is closed."""
        exchange, take = self.exchange, self.take
        try:
            iterator = iter(chunks)
            skim = exchange.skimmer()
            self._reading = True
            for chunk in iterator:
                if (exchange.skimming and skim(chunk)) or take(chunk):
                    self._reading = False
                    yield chunk
                    self._reading = True
        except GeneratorExit:
            self.end(dropped)
            if close := getattr(iterator, "close", None):
                close()
            raise
        except BaseException as error:
            self.fail(error)
            raise
        self.end("exhausted")

    async def follow_async(self, chunks: Any, dropped: str = "abandoned") -> AsyncIterator[Any]:
        exchange, take = self.exchange, self.take
        try:
            skim = exchange.skimmer()
            self._reading = True
            async for chunk in chunks:
                if (exchange.skimming and skim(chunk)) or take(chunk):
                    self._reading = False
                    yield chunk
                    self._reading = True
        except GeneratorExit:
            self.end(dropped)
            if not getattr(chunks, "ag_running", True):  # the loop may be closing it too
                await chunks.aclose()
            raise
        except BaseException as error:
            self.fail(error)
            raise
        self.end("exhausted")

    def pull(self, read: Callable[[], Any]) -> Any:
        """One chunk of a stream that is its own iterator."""
        if self._reading:  # a subclass is calling its base
            return read()
        self._reading = True
        try:
            with self._at_work():
                chunk = read()
        except BaseException as error:
            self._stopped(error)
            raise
        return self._pulled(chunk)

    async def pull_async(self, read: Callable[[], Any]) -> Any:
        if self._reading:
            return await read()
        self._reading = True
        try:
            with self._at_work():
                chunk = await read()
        except BaseException as error:
            self._stopped(error)
            raise
        return self._pulled(chunk)

    def _at_work(self) -> AbstractContextManager[None]:
        """A lazy client sends its request on the first read."""
        is_first = self.exchange.call.first_chunk_seconds is None
        return _sending_for(self.exchange) if is_first else _NOTHING_TO_DO

    def _pulled(self, chunk: Any) -> Any:
        self._reading = False
        self.take(chunk)
        return chunk

    def _stopped(self, error: BaseException) -> None:
        if isinstance(error, StopIteration | StopAsyncIteration):
            self.end("exhausted")
        else:
            self.fail(error)

    def take(self, chunk: Any) -> bool:
        """Whether the caller is to get this chunk."""
        passes = self.exchange.take(chunk)
        if self.exchange.complete:  # many callers stop at the last event, and never close
            self.end("exhausted")
        return passes

    def closed(self) -> None:
        """The caller is closing the stream, perhaps on the way out of a `with` that failed."""
        if self._reading:
            return
        error = sys.exception()
        if error is None or error is self._handled_before or isinstance(error, GeneratorExit):
            self.end("closed")
        else:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.end("broken" if isinstance(error, Exception) else "cancelled", error)

    def end(self, how: str, error: BaseException | None = None) -> None:
        self._handled_before = None
        _open.pop(id(self), None)
        try:
            while self.on_end:
                self.on_end.pop()()
        except Exception as fault:
            report("ending a stream", fault)
        self.exchange.finish(error, stream_end=how)

    # Bound here, since the module's names may be gone by the time this runs at exit.
    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # An interrupt may have cut `__init__` short.
        if not is_finalizing() and hasattr(self, "on_end"):
            self.end("abandoned")


@contextmanager
def _sending_for(exchange: Exchange) -> Iterator[None]:
    outer, exchange.at_work = sending.get(), True
    sending.set(exchange)
    try:
        yield
    finally:
        exchange.at_work = False
        sending.set(outer)


def tap_of(holder: object) -> Any:
    return getattr(holder, "__dict__", {}).get(TAP)


def notice_close(wrapped: Any, stream: Any, args: Any, kwargs: Any) -> Any:
    """A wrapper for the `close` or `aclose` of a stream's class."""
    if (tap := tap_of(stream)) is not None:
        tap.closed()
    return wrapped(*args, **kwargs)


def _open_taps() -> list[Tap]:
    return [tap for held in list(_open.values()) if (tap := held())]


def _taps_in(run: LiveRun | None) -> list[Tap]:
    """With None, those outside any run."""
    return [
        tap
        for tap in _open_taps()
        if (own := tap.exchange.call.run) is run or (own and run in own.lineage)
    ]


def _end_answered(run: LiveRun | None, *, need_usage: bool = True) -> None:
    """Many callers leave a stream at its finish reason. Any other may still be read."""
    for tap in _taps_in(run):
        exchange = tap.exchange
        if exchange.is_answered and (exchange.usage or not need_usage) and not tap._reading:
            tap.end("abandoned")


def _collect_dropped(run: LiveRun) -> None:
    """Many clients' streams are in reference cycles, so dropping one does not end it."""
    if _taps_in(run):
        gc.collect()
        finalisers.catch_up()


def _abandon_all() -> None:
    for tap in _open_taps():
        tap.end("abandoned")


def _leave_to_parent() -> None:
    for tap in _open_taps():
        tap.exchange.disown()


finalisers.at_the_end.append(_abandon_all)
# An enclosing run may still read the usage.
finalisers.at_run_end.append(lambda run: _end_answered(run, need_usage=run.root is not run))
budgets.end_answered.append(_end_answered)
budgets.end_dropped.append(_collect_dropped)
forks.register(in_child=_leave_to_parent)
