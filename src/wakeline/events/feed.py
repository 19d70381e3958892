"""The events of one `stream()` call, waiting for their reader. The writer never waits."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Self

from wakeline._runtime.faults import count_drop
from wakeline.events import loops
from wakeline.events.event import Event
from wakeline.schema.events import TEXT_DELTA
from wakeline.schema.frozen import FrozenDict

# Once a reader is this far behind, a call's consecutive deltas are joined, which loses no text.
JOIN_AFTER = 1000
MAX_JOINED = 4096
# Past either of these the oldest events go, so that a late reader still learns how the run ended.
MAX_EVENTS = 10_000
MAX_CHARACTERS = 8 * 2**20


def _length(event: Event) -> int:
    return len(event.data["text"]) if event.kind == TEXT_DELTA else 0


class Feed:
    """A sync and an async iterator. Each event is given once; a new loop goes on from the last."""

    def __init__(self, wait: Callable[[threading.Event], object]) -> None:
        self.dropped = 0
        self._wait = wait
        self._events: deque[Event] = deque()
        self._characters = 0
        self._ended = False
        self._wakers: set[Callable[[], object]] = set()
        # Re-entrant, since the garbage collector may end an abandoned model stream at any point.
        self._lock = threading.RLock()

    def put(self, event: Event) -> None:
        lost = 0
        with self._lock:
            if self._ended:
                return
            self._characters += _length(event)
            self._events.append(self._joined(event) if len(self._events) > JOIN_AFTER else event)
            while len(self._events) > MAX_EVENTS or self._characters > MAX_CHARACTERS:
                self._characters -= _length(self._events.popleft())
                lost += 1
            self.dropped += lost
        if lost:
            count_drop("events", "the reader of a stream() is too far behind", lost)
        self._wake()

    def end(self) -> None:
        with self._lock:
            self._ended = True
        self._wake()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while True:
            ready = threading.Event()
            if event := self._take(ready.set, StopIteration):
                return event
            self._wait(ready)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while True:
            ready = loops.current().flag()
            wake = loops.waker(ready)
            if event := self._take(wake, StopAsyncIteration):
                return event
            try:
                await ready.wait()
            finally:
                with self._lock:
                    self._wakers.discard(wake)

    def _take(self, wake: Callable[[], object], stop: type[Exception]) -> Event | None:
        with self._lock:
            if self._events:
                event = self._events.popleft()
                self._characters -= _length(event)
                return event
            if self._ended:
                raise stop
            self._wakers.add(wake)
            return None

    def _wake(self) -> None:
        with self._lock:
            wakers, self._wakers = self._wakers, set()
        for wake in wakers:
            wake()

    def _joined(self, event: Event) -> Event:
        last = self._events[-1]
        if (
            last.kind == event.kind == TEXT_DELTA
            and (last.run_id, last.span_id) == (event.run_id, event.span_id)
            and _length(last) < MAX_JOINED
        ):
            text = self._events.pop().data["text"] + event.data["text"]
            return last.model_copy(update={"data": FrozenDict(text=text)})
        return event
