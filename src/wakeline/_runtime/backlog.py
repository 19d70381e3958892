"""A bounded queue and the thread that empties it, so that a slow destination stalls nobody.

It is no `Worker`, since it runs users' code, whose subprocesses would inherit blocked signals.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

from wakeline._runtime.faults import count_drop
from wakeline._runtime.forks import ForkAware

Item = TypeVar("Item")

MAX_WAITING = 10_000


class Undelivered(Exception):
    """A delivery failed. Unlike other errors' messages, this one's is safe to log."""


class Backlog(ForkAware, Generic[Item]):
    """Hands items to `deliver` in order, up to `batch` at a time, and counts those that are lost.

    `what` and `where` complete the warning: "dropping *log entries*: *the file drain* raised...".
    """

    def __init__(
        self,
        what: str,
        where: str,
        deliver: Callable[[list[Item]], object],
        *,
        batch: int = 500,
        limit: int | None = None,
    ) -> None:
        self._what, self._where, self._deliver = what, where, deliver
        self._batch, self._limit = batch, limit or MAX_WAITING
        self._closed = False
        super().__init__()

    def start_afresh(self) -> None:
        # At most one entry. `setdefault` lets racing threads agree without a lock.
        self._started: dict[None, _Thread[Item]] = {}

    def put(self, item: Item) -> None:
        worker = self._worker()
        if worker.waiting.qsize() >= self._limit:
            count_drop(self._what, f"{self._where} does not keep up")
        else:
            worker.waiting.put(item)
            worker.wakeups.put(None)

    def flush(self, timeout: float) -> bool:
        """Wait until all that was put so far has been tried."""
        worker = self._started.get(None)
        if worker is None or self.is_delivering():
            return True
        done = threading.Event()
        worker.wakeups.put(done)
        return done.wait(timeout)

    def close(self) -> None:
        """Stop without waiting. What has not been delivered counts as lost."""
        self._closed = True
        if worker := self._started.get(None):
            if lost := worker.waiting.qsize() + worker.in_hand:
                count_drop(self._what, f"{self._where} had not finished at shutdown", lost)
            worker.wakeups.put(None)

    def is_idle(self) -> bool:
        worker = self._started.get(None)
        return worker is None or (worker.waiting.empty() and not worker.in_hand)

    def is_delivering(self) -> bool:
        """Whether the caller is `deliver` itself."""
        worker = self._started.get(None)
        return worker is not None and worker.thread is threading.current_thread()

    def _worker(self) -> "_Thread[Item]":
        if (worker := self._started.get(None)) is None:
            new = _Thread(self._work)
            if (worker := self._started.setdefault(None, new)) is new:
                new.thread.start()
        return worker

    def _work(self, worker: "_Thread[Item]") -> None:
        while not self._closed:
            flushed = worker.wakeups.get()
            if count := min(worker.waiting.qsize(), self._batch):
                worker.in_hand = count
                self._try([worker.waiting.get() for _ in range(count)])
                worker.in_hand = 0
            if flushed:
                flushed.set()

    def _try(self, items: list[Item]) -> None:
        try:
            self._deliver(items)
        except Undelivered as error:
            count_drop(self._what, f"{self._where} {error}", len(items))
        except BaseException as error:  # even SystemExit would end only this thread, in silence
            cause = error.strerror if isinstance(error, OSError) else None
            raised = type(error).__name__ + (f" ({cause})" if cause else "")
            count_drop(self._what, f"{self._where} raised {raised}", len(items))


class _Thread(Generic[Item]):
    """Its queues are `SimpleQueue`s, which a finaliser or a signal handler may safely re-enter."""

    def __init__(self, work: Callable[["_Thread[Item]"], None]) -> None:
        self.waiting: SimpleQueue[Item] = SimpleQueue()
        # One wake-up follows each item, so a flush's turn comes after all that went before it.
        self.wakeups: SimpleQueue[threading.Event | None] = SimpleQueue()
        self.in_hand = 0
        self.thread = threading.Thread(target=work, args=(self,), name="wakeline-logs", daemon=True)
