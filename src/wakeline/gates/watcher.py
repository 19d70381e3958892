"""Carries pauses and aborts from the store to this process's runs, so that gates need not read."""

import threading
from collections import defaultdict
from contextlib import suppress

from wakeline._runtime.faults import contained
from wakeline._runtime.forks import ForkAware
from wakeline.pipeline import publish
from wakeline.pipeline.records import LiveRun, Signal, live, on_persist
from wakeline.schema.errors import StoreError
from wakeline.store import oversight_tables as stored

POLL_SECONDS = 0.3
IDLE_POLLS_BEFORE_EXIT = 20


class Watcher(ForkAware):
    def start_afresh(self) -> None:
        # Held from reading signals to applying them, so that a stale read undoes no newer one.
        self.applying = threading.RLock()
        self._starting = threading.Lock()
        self._stop: threading.Event | None = None

    def ensure(self) -> None:
        """Start to look, until `live` has been empty for a while."""
        with self._starting:
            if self._stop is None:
                stop = threading.Event()
                thread = threading.Thread(
                    target=self._watch, args=(stop,), name="wakeline-signals", daemon=True
                )
                with suppress(RuntimeError):  # no new threads once the interpreter is exiting
                    thread.start()
                    self._stop, self._thread = stop, thread

    def stop(self) -> None:
        with self._starting:
            stop, self._stop = self._stop, None
        if stop:
            stop.set()
            self._thread.join(POLL_SECONDS)

    def _watch(self, stop: threading.Event) -> None:
        idle = 0
        while not stop.wait(POLL_SECONDS):
            with self._starting:
                idle = 0 if live else idle + 1
                if idle >= IDLE_POLLS_BEFORE_EXIT and self._stop is stop:
                    self._stop = None
                    return
            # In an outage each run keeps its last known state.
            with contained("looking for pauses and aborts"), suppress(StoreError):
                self._poll()

    def _poll(self) -> None:
        by_store = defaultdict(list)
        for run in live.copy().values():
            if run.store is not None:
                by_store[run.store].append(run)
        for store, runs in by_store.items():
            ids = {each for run in runs for each in (run.id, run.parent_id) if each}
            with self.applying:
                with store.reading(fresh=False) as tx:
                    found = {id_: Signal(*row) for id_, row in stored.signals(tx, ids).items()}
                for run in runs:
                    inherited = found.get(run.parent_id or "")
                    aborted = inherited and inherited.action == "abort"
                    signal(run, inherited if aborted else found.get(run.id))


def signal(run: LiveRun, wanted: Signal | None) -> None:
    """Set or lift a live run's signal. An abort is never lifted."""
    with run.lock:
        if wanted == run.signal or (run.signal and run.signal.action == "abort"):
            return
        run.signal = wanted
        if wanted is None:
            for each in (run, *live.copy().values()):
                if each.root is run.root:
                    each.stops.pop("pause", None)
    publish.occurred(run.call, "run.signalled", {"signal": wanted.action if wanted else "resume"})


watcher = Watcher()
on_persist.append(watcher.ensure)
