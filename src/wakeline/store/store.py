"""A store: transactions for what must be certain, and a queue for what must not wait."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Protocol

from wakeline._runtime import exits
from wakeline._runtime.faults import unrecorded_drops, warn_once
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import contextmanager
from wakeline.schema.errors import StoreError
from wakeline.store import drops, run_table
from wakeline.store.engine import Engine, Job, Mode, Tx
from wakeline.store.writer import SavedRun, Writer

WAIT = 10.0
"""Seconds that a transaction waits for a lock."""
LEAVE_WAIT = 4.0
LARGE = 2**30
"""Past this many bytes, the store suggests a cleanup."""
UPKEEP_EVERY = 15.0


class Feeder(Protocol):
    def hand_over(self, timeout: float) -> object:
        """Queue whatever is held for the store."""


class Holder(Protocol):
    def settle_ended(self, timeout: float) -> None:
        """Queue the runs that have ended and are only held for late spans."""


class Store(ForkAware):
    def __init__(self, engine: Engine) -> None:
        from wakeline.store.spool import Spool  # a program with no store is spared the migrations

        self.engine = engine
        self.location = engine.location
        self._spool = Spool(engine, self._begin)
        self.writer = Writer(self._begin, self._upkeep, self._spool)
        self.feeders: weakref.WeakSet[Feeder] = weakref.WeakSet()
        self.holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self._was_tried = False
        super().__init__()

    def start_afresh(self) -> None:
        self._thread = threading.local()
        unrecorded_drops.clear()  # they are a parent's, or from before this store
        self._next_upkeep = 0.0

    @property
    def key(self) -> bytes:
        """The key of this store's digests. Until the store is reached, a temporary one stands in.

        Only the first use waits for the store. After that, the writer's thread keeps trying.
        """
        if not (self.engine.key_is_stored or self._was_tried):
            with suppress(StoreError):
                self.open(wait=1)
        return self.engine.key

    def lasting_key(self) -> bytes:
        """For a digest that another process must find. Raises rather than use a stand-in."""
        if not self.engine.key_is_stored:
            self.open(WAIT)
        return self.engine.key

    def open(self, wait: float) -> None:
        """Create the store if need be, and check that it can be written."""
        self._was_tried = True
        with self._joined() or self._begin(Mode.BATCH, wait):
            pass

    def transaction(self, *, wait: float = WAIT, create: bool = True) -> AbstractContextManager[Tx]:
        """Write now, durably, after what this process has queued. An inner one joins the outer.

        Work that changes only what it finds passes `create=False`, and finds a missing store empty.
        """
        if joined := self._joined():
            return joined
        deadline = time.monotonic() + wait
        if not create:
            self._settle_held(wait)
        self.writer.drain(wait)
        self._spool.take_in(max(deadline - time.monotonic(), 0.05))
        if not (create or self.engine.exists()):
            return self.engine.begin(Mode.READ, wait)
        return self._begin(Mode.DURABLE, max(deadline - time.monotonic(), 1))

    def brief_transaction(self, wait: float) -> AbstractContextManager[Tx]:
        """Write now, ahead of the queue. It survives the process, and may not a power cut."""
        return self._joined() or self._begin(Mode.BATCH, wait)

    def reading(self, *, fresh: bool = True) -> AbstractContextManager[Tx]:
        """Read one snapshot. If `fresh`, it holds all that this process has queued."""
        if joined := self._joined():
            return joined
        if fresh:
            self._settle_held(WAIT)
            self._gather(WAIT)
            with suppress(StoreError):  # a store that cannot be written may still be read
                self.writer.drain(WAIT)
                self._spool.take_in(1)
        return self.engine.begin(Mode.READ, WAIT)

    def save_run(self, run: SavedRun) -> None:
        self.writer.save_run(run)

    def later(self, work: Callable[[Tx], object]) -> None:
        """Run `work` in a batch, after the queued runs. After a rollback it runs again."""
        self.writer.add(Job(work))

    def record_crashes(self) -> None:
        """Mark the runs of dead processes, for queries that do not go through `store.runs`."""
        with suppress(StoreError):
            if not self._joined():
                self._spool.take_in(1)  # it may hold the end of a run
            with self.reading(fresh=False) as tx:
                crashes = run_table.dead_owners(tx)
            if crashes:
                with self._joined() or self._begin(Mode.BATCH, 1) as tx:
                    run_table.record_crashes(tx)

    def flush(self, timeout: float = WAIT) -> bool:
        deadline = time.monotonic() + timeout
        self._gather(timeout)
        return self.writer.flush(deadline - time.monotonic())

    def flush_to_leave(self) -> bool:
        """Outwait other writers for a while, then spool what is left. True if all was written."""
        self._gather(WAIT)
        written = self.writer.flush(LEAVE_WAIT - self.writer.stuck_for())
        if not written:
            self.writer.set_aside()
        return written

    def close(self) -> None:
        """Flush, then let go of the thread and the connections. Later use opens them again."""
        if self.flush_to_leave():
            self.writer.stop(wait=1)  # or its upkeep would open a connection again
            self._record_drops()
        else:
            self.writer.stop(wait=0)
        self.engine.close()

    def _settle_held(self, timeout: float) -> None:
        for holder in list(self.holders):
            holder.settle_ended(timeout)

    def _gather(self, timeout: float) -> None:
        for feeder in list(self.feeders):
            feeder.hand_over(timeout)

    def _joined(self) -> AbstractContextManager[Tx] | None:
        tx: Tx | None = getattr(self._thread, "tx", None)
        return nullcontext(tx) if tx else None

    @contextmanager
    def _begin(self, mode: Mode, wait: float) -> Iterator[Tx]:
        with exits.uninterrupted(), self.engine.begin(mode, wait) as tx:
            self._thread.tx = tx
            try:
                yield tx
            finally:
                self._thread.tx = None

    def _record_drops(self) -> None:
        if self.engine.key_is_stored and (counts := dict(unrecorded_drops)):
            with suppress(StoreError):
                with self._begin(Mode.BATCH, 0.5) as tx:
                    drops.add(tx, counts)
                unrecorded_drops.subtract(counts)
                for key in [key for key in counts if not unrecorded_drops[key]]:
                    del unrecorded_drops[key]

    def _upkeep(self) -> float:
        """Record crashes and watch the size. Returns the seconds until it is due again."""
        if time.monotonic() >= self._next_upkeep:
            self._next_upkeep = time.monotonic() + UPKEEP_EVERY
            with suppress(StoreError):
                self.engine.stay_alive()
            self.record_crashes()
            self._record_drops()
            with suppress(StoreError), self.engine.begin(Mode.READ, 0) as tx:
                if self.engine.size(tx) > LARGE:
                    message = "The store at %s has passed %d GiB. `wakeline cleanup` can prune it."
                    warn_once(("large", self.location), message, self.location, LARGE >> 30)
        return self._next_upkeep - time.monotonic()
