"""Write runs and deferred work in batches, off the caller's thread, and through outages."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from wakeline._runtime import exits, forks
from wakeline._runtime.diagnostics import MEMORY
from wakeline._runtime.faults import count_drop, report, warn_once
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import acquired, is_interrupt, pass_on
from wakeline._runtime.worker import Worker
from wakeline.schema.errors import StoreError
from wakeline.schema.rows import RunRow
from wakeline.store import run_table
from wakeline.store.engine import Busy, Job, Misconfigured, Mode, Tx, is_outage, report_outage

if TYPE_CHECKING:
    from wakeline.store.spool import Spool

DELAY = 0.3
MAX_WAITING_RUNS = 50_000
MAX_WAITING_JOBS = 50_000
JOBS_PER_BATCH = 500
RETRY_AFTER = 1.0
REPORT_LOCK_AFTER = 10.0


class SavedRun(Protocol):
    @property
    def id(self) -> str: ...

    def row(self) -> RunRow: ...


class Writer(ForkAware):
    def __init__(
        self,
        begin: Callable[[Mode, float], AbstractContextManager[Tx]],
        upkeep: Callable[[], float],
        spool: "Spool",
    ) -> None:
        self._begin, self._upkeep, self._spool = begin, upkeep, spool
        self.worker = Worker("store", self._step, DELAY)
        super().__init__()

    def start_afresh(self) -> None:
        self._changed: dict[str, SavedRun] = {}
        self._jobs: deque[Job] = deque()
        self._rows: dict[str, RunRow] = {}  # taken from `_changed`, and not yet committed
        self._batch: list[Job] = []  # taken from `_jobs`, and not yet committed
        self._token = ""
        self._draining = threading.RLock()
        self._stuck_since: float | None = None
        self.failure: StoreError | None = None

    def save_run(self, run: SavedRun) -> None:
        changed = self._changed
        if len(changed) >= MAX_WAITING_RUNS and run.id not in changed:
            count_drop("runs", self.cause_of_backlog())
            return
        changed[run.id] = run
        self.worker.nudge()

    def add(self, job: Job) -> None:
        if len(self._jobs) < MAX_WAITING_JOBS:
            self._jobs.append(job)
            self.worker.nudge()
        else:
            _give_up(job, self.cause_of_backlog())

    def cause_of_backlog(self) -> str:
        return str(self.failure or "the store cannot keep up")

    def flush(self, timeout: float) -> bool:
        """Outwait a lock, but give up at once on a store that is broken."""
        deadline = time.monotonic() + timeout
        if self._is_idle():
            return True
        while self.worker.step_now(deadline - time.monotonic()):
            if not isinstance(self.failure, Busy) or time.monotonic() >= deadline:
                return self.failure is None
        return False

    def stuck_for(self) -> float:
        """Seconds since the first attempt that has not been followed by a commit."""
        return time.monotonic() - (self._stuck_since or time.monotonic())

    def set_aside(self) -> None:
        """Move all that is queued to the spool. What cannot be kept there is counted as lost."""
        cause = self.cause_of_backlog()
        with exits.uninterrupted():
            # A thread that does not let go is stuck in the store. It finds its batch gone.
            with acquired(self._draining, RETRY_AFTER):
                rest: list[Job] = []
                _move(self._jobs, len(self._jobs), rest)
                self._take_rows()
                rows, tried, token = list(self._rows.values()), self._batch, self._token
                self._rows, self._batch = {}, []
            if not (rows or tried or rest):
                return
            if not isinstance(self.failure, Misconfigured):  # or nobody would ever take them in
                try:
                    puts = [partial(run_table.put, row=row) for row in rows]
                    self._spool.keep(puts, [j.work for j in tried], token, [j.work for j in rest])
                except OSError as error:
                    pass_on()
                    cause += f", and {self._spool.folder} cannot keep them ({error})"
                else:
                    message = "wakeline left its last writes in %s for the next process, as %s."
                    warn_once("spooled", message, self._spool.folder, cause)
                    _settle(tried + rest, {})
                    return
            if rows:
                count_drop("runs", cause, len(rows))
            for job in tried + rest:
                _give_up(job, cause)

    def stop(self, wait: float) -> None:
        self.worker.stop(wait)
        self._stuck_since = None

    def drain(self, wait: float) -> None:
        """Write, on this thread, all that was queued before the call."""
        if self._is_idle():
            return
        deadline = time.monotonic() + wait
        self._stuck_since = self._stuck_since or time.monotonic()
        self._spool.take_in(wait)  # those writes are older
        with exits.uninterrupted(), acquired(self._draining, deadline - time.monotonic()) as held:
            if not held:
                raise Busy(self.cause_of_backlog())
            # Counted before the runs are taken, so that a job always follows its run's row.
            left = len(self._jobs)
            self._take_rows()
            while self._rows or self._batch or left:
                if not self._batch:  # else it is being tried again, under the same token
                    count = min(left, JOBS_PER_BATCH)
                    self._token, left = os.urandom(8).hex(), left - count
                    self._batch = []
                    _move(self._jobs, count, self._batch)
                self._write(max(deadline - time.monotonic(), 0.05))
            self._stuck_since = None

    def _is_idle(self) -> bool:
        if self._changed or self._jobs:
            return False
        with acquired(self._draining, 0) as held:
            return held and not (self._rows or self._batch)

    def _take_rows(self) -> None:
        changed, rows = self._changed, self._rows
        with forks.postponed():  # `row` takes its run's lock, which a child may need
            for run_id in list(changed):
                taken: list[SavedRun | None] = []
                try:
                    # In one step, which neither a later change nor an interrupt can come into.
                    taken += map(changed.pop, [run_id], [None])
                    if run := taken[0]:
                        rows[run_id] = run.row()
                except BaseException as error:
                    if is_interrupt(error) and taken and taken[0]:
                        changed.setdefault(run_id, taken[0])
                    if not isinstance(error, Exception):
                        raise
                    report("describing a run", error)
        if (excess := len(rows) - MAX_WAITING_RUNS) > 0:
            for run_id in list(islice(rows, excess)):
                del rows[run_id]
            count_drop("runs", self.cause_of_backlog(), excess)

    def _write(self, wait: float) -> None:
        rows, jobs, started = list(self._rows.values()), self._batch, time.monotonic()
        self._stuck_since = self._stuck_since or started
        refused: dict[int, str] = {}
        try:
            with self._begin(Mode.BATCH, wait) as tx:
                run_table.put_many(tx, rows)
                for job in self._jobs_to_run(tx):
                    job.work(tx)
                self._check_still_ours(jobs)
        except Exception as error:
            if is_outage(error) or is_interrupt(error):
                raise
            # One item may be at fault, and must not take the rest with it.
            with self._begin(Mode.BATCH, wait) as tx:
                for row in rows:
                    if cause := tx.try_alone(partial(run_table.put, row=row)):
                        count_drop("runs", cause)
                for place, job in enumerate(self._jobs_to_run(tx)):
                    if cause := tx.try_alone(job.work):
                        refused[place] = cause
                self._check_still_ours(jobs)
        if MEMORY.on:
            seconds = time.monotonic() - started
            MEMORY.write("store.batch", runs=len(rows), writes=len(jobs), seconds=seconds)
        ours = self._batch is jobs
        self._rows, self._batch, self._stuck_since, self.failure = {}, [], None, None
        if ours:
            _settle(jobs, refused)

    def _check_still_ours(self, jobs: list[Job]) -> None:
        if self._batch is not jobs:
            raise Busy("the store took so long that the writes were moved to its spool")

    def _jobs_to_run(self, tx: Tx) -> list[Job]:
        return self._batch if self._batch and tx.first_time(self._token) else []

    def _step(self) -> float:
        try:
            self.drain(RETRY_AFTER / 2)
        except StoreError as error:
            self.failure = error
            if not isinstance(error, Busy) or self.stuck_for() > REPORT_LOCK_AFTER:
                report_outage(error)
            return 0 if isinstance(error, Busy) else RETRY_AFTER
        self.failure = None
        return self._upkeep()


def _move(jobs: deque[Job], count: int, into: list[Job]) -> None:
    """Fewer, if a finaliser or the process's exit has taken some since they were counted."""
    with suppress(IndexError):  # in one call, so that an interrupt loses none
        into.extend(islice(iter(jobs.popleft, None), count))


def _settle(jobs: list[Job], refused: dict[int, str]) -> None:
    for place, job in enumerate(jobs):
        if place in refused:
            _give_up(job, refused[place])
        elif job.then:
            job.then(True)


def _give_up(job: Job, cause: str) -> None:
    if job.then:
        job.then(False)
    else:
        count_drop("writes", cause)
