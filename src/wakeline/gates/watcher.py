"""Carries pauses and aborts from the store to this process's runs, so that gates need not read."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress

from wakeline._runtime.faults import contained
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.state import Part, Stage, runtime
from wakeline._runtime.worker import Worker
from wakeline.gates import forked_signals
from wakeline.pipeline import publish
from wakeline.pipeline.records import LiveRun, Signal, inherited, live, on_persist
from wakeline.schema.errors import StoreError
from wakeline.store import Tx
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs

POLL_SECONDS = 0.3


class _Watcher(Part, ForkAware):
    stage = Stage.THREADS

    def __init__(self) -> None:
        self.worker = Worker("signals", self._step, POLL_SECONDS)
        super().__init__()

    def start_afresh(self) -> None:
        self.applying = threading.RLock()

    def close(self) -> None:
        self.worker.stop(POLL_SECONDS)
        inherited.clear()

    def _step(self) -> float | None:
        # In an outage each run keeps its last known state.
        with contained("looking for pauses and aborts"), suppress(StoreError):
            self._poll()
        return POLL_SECONDS if live or inherited else None

    def _poll(self) -> None:
        by_store = defaultdict(list)
        for run in live.copy().values():
            if run.store is not None:
                by_store[run.store].append(run)
        for run, store in inherited.copy().items():
            by_store[store].append(run)
        for store, runs in by_store.items():
            from wakeline.gates import remote_parents

            ids = {each for run in runs for each in (run.id, run.parent_id) if each}
            with self.applying:
                with store.reading(fresh=False) as tx:
                    found = {id_: Signal(*row) for id_, row in stored.signals(tx, ids).items()}
                    remote = remote_parents.follow(tx, runs)
                    lost = _lost(tx, [r for r in runs if not (r.id in found or remote.get(r))])
                for run in runs:
                    above = remote.get(run) or found.get(run.parent_id or "")
                    if above and above.action == "abort":
                        signal(run, above)
                    elif run in lost:
                        _restore(run)
                    else:
                        signal(run, found.get(run.id) or remote.get(run))


def _lost(tx: Tx, unsignalled: list[LiveRun]) -> list[LiveRun]:
    """Those that hold a signal which nobody has lifted, here or at a parent in another service."""
    held = [run for run in unsignalled if run.signal]
    resumed = stored.resumed(tx, [run.id for run in held])
    return [
        run
        for run in held
        if run.id not in resumed
        and not (run.parent is None and run.parent_id and stored_runs.get(tx, run.parent_id))
    ]


def _restore(run: LiveRun) -> None:
    """The store has lost the run's signal. It holds, and is written again so it can be lifted."""
    if (store := run.store) and (held := run.signal):
        run.save()
        store.later(lambda tx: stored.restore_signal(tx, run.id, *held))


def follow_parent(run: LiveRun) -> None:
    """At a forked child's first gate in its parent's run, or at each if that run has no store."""
    unwatched = {each: store for each in run.lineage if (store := each.unwatched_store)}
    for each, store in unwatched.items():
        inherited[each], each.unwatched_store = store, None
    if unwatched:
        runtime.get(_Watcher)._step()  # a signal may have come since the fork
        ensure()
    run.root.asks_parent = forked_signals.is_shared(run.root)
    for each in run.lineage:
        if each.pid != os.getpid() and each not in inherited and forked_signals.is_shared(each):
            signal(each, forked_signals.read(each), run.lineage)


def ensure() -> None:
    """Start to look, until no run is live."""
    worker = runtime.get(_Watcher).worker
    if not worker.nudge():
        worker.stop()  # so that the next run tries again


def applying() -> AbstractContextManager[object]:
    """Held from reading signals to applying them, so that a stale read undoes no newer one."""
    return runtime.get(_Watcher).applying


def signal(run: LiveRun, wanted: Signal | None, family: Iterable[LiveRun] = ()) -> None:
    """Set or lift a live run's signal. An abort is never lifted."""
    with run.lock:
        if wanted == run.signal or (run.signal and run.signal.action == "abort"):
            return
        run.signal = wanted
        if run.pid == os.getpid():
            forked_signals.write(run)
        if wanted is None:
            for each in (run, *family, *live.copy().values(), *inherited.copy()):
                if each.root is run.root:
                    each.stops.pop("pause", None)
    publish.occurred(run.call, "run.signalled", {"signal": wanted.action if wanted else "resume"})


on_persist.append(ensure)
