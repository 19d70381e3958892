"""The earlier runs that scores are drawn from, kept in memory so that no run waits for them.

What this process does is here at once. What others did is read on a background thread.
"""

import queue
import threading
import time
from collections import deque
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from wakeline._runtime.forks import ForkAware
from wakeline._runtime.state import Part, Stage, runtime
from wakeline._runtime.worker import Worker
from wakeline.schema.errors import StoreError
from wakeline.schema.levels import HIGH_RISK
from wakeline.scoring import risk_findings
from wakeline.scoring.baselines import NO_PRECEDENT, Ending, PastRun, Peers
from wakeline.scoring.risk import RiskMeter
from wakeline.scoring.risk_findings import Assessment
from wakeline.scoring.trust import Belief, believe
from wakeline.store import Tx, caches
from wakeline.store import score_tables as stored
from wakeline.store.score_tables import Selection

if TYPE_CHECKING:
    from wakeline.store import Store

FRESH_FOR = 1.0
"""Seconds until a window is read again, when a run next asks for it."""
PATIENCE = 0.25
"""How long after asking a run's end may wait for a store whose last answer was this prompt."""
EXPIRES_AFTER = 600.0
"""Seconds until a window that no run asks for is dropped."""
MAX_WINDOWS = 1024
MAX_UNWRITTEN = 50_000

_AGE = attrgetter("ended_ns", "id")


class Window:
    """The latest runs of a selection, oldest first. Read `belief` and `peers` without a lock."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.runs: list[PastRun] = []
        self.belief = Belief()
        self.peers = Peers((), "agent" if selection.limit == stored.RUNS_OF_AGENT else "case")
        self.asked_at = -FRESH_FOR
        self.is_awaited = False
        self.edits: dict[str, PastRun | None] = {}  # made here while the store is being read

    def append(self, run: PastRun) -> None:
        """The usual case, a run that is new and the newest, needs no search and no fresh fold."""
        runs = self.runs
        if runs and run.ended_ns <= runs[-1].ended_ns:
            self.merge({run.id: run})
            return
        self.belief, self.peers = self.belief.after(run.ending, run.outcome), self.peers.after(run)
        runs.append(run)
        del runs[: -self.selection.limit]

    def merge(self, changes: dict[str, PastRun | None]) -> None:
        by_id = {run.id: run for run in self.runs} | changes
        runs = sorted(filter(None, by_id.values()), key=_AGE)[-self.selection.limit :]
        if runs != self.runs:
            self.runs, self.belief, self.peers = runs, believe(runs), Peers(runs, self.peers.source)


class History(ForkAware):
    def __init__(self, store: "Store | None") -> None:
        self._store = ref(store) if store else lambda: None
        self._windows: dict[Selection, Window] = {}  # the most recently used last
        super().__init__()

    def start_afresh(self) -> None:
        # No `Condition`: it is written in Python, and an interrupt can leave its lock held.
        self._lock, self._reading = threading.RLock(), threading.RLock()
        self._waiting: set[queue.SimpleQueue[None]] = set()
        self._wanted: deque[Window] = deque()
        self._unwritten: dict[str, PastRun] = {}
        self._is_prompt = True
        self._has_asked = False  # since the last eviction
        for window in self._windows.values():
            window.is_awaited, window.asked_at = False, -FRESH_FOR

    def windows(self, selections: list[Selection]) -> list[Window]:
        """Return at once, and have those read that are stale."""
        found = list(map(self._window, selections))
        if self._has_asked:  # not before, or one of these could be dropped
            self._has_asked = False
            self.evict_expired()
        return found

    def _window(self, selection: Selection) -> Window:
        now = time.monotonic()
        with self._lock:
            window = self._windows.pop(selection, None) or Window(selection)
            self._windows[selection] = window
            if len(self._windows) > MAX_WINDOWS:
                del self._windows[next(iter(self._windows))]
            is_due = not window.is_awaited and now - window.asked_at >= FRESH_FOR
            if is_due and self._store() and len(self._wanted) < MAX_WINDOWS:
                window.is_awaited, window.asked_at = True, now
                self._wanted.append(window)
                self._has_asked = True
                runtime.get(_Histories).reader.hurry()
        return window

    def evict_expired(self) -> int:
        """With no store, the windows are all that is known, so they stay."""
        if self._store() is None:
            return 0
        evicted, oldest = 0, time.monotonic() - EXPIRES_AFTER
        with self._lock:
            while self._windows:
                window = next(iter(self._windows.values()))
                if window.is_awaited or window.asked_at > oldest:
                    break
                del self._windows[window.selection]
                evicted += 1
        return evicted

    def wait_for(self, windows: list[Window]) -> None:
        """Patience runs from the oldest unanswered request, so an outage spends it only once."""
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        while True:
            with self._lock:
                left = self._wanted[0].asked_at + PATIENCE - time.monotonic() if self._wanted else 0
                if left <= 0 or not (self._is_prompt and any(each.is_awaited for each in windows)):
                    return
                self._waiting.add(bell)
            with suppress(queue.Empty):
                bell.get(timeout=left)

    def add(self, run: PastRun, *, is_new: bool) -> None:
        """Take in a run that has just finished here, and queue it for the store."""
        self.amend(run, is_new=is_new)
        if store := self._store():
            if len(self._unwritten) >= MAX_UNWRITTEN:
                self._unwritten = {}  # the old ones last as long as the store keeps their jobs
            unwritten, taken = self._unwritten, list[PastRun]()

            def write(tx: Tx) -> None:
                # One job writes for all that wait. Their own jobs must then do nothing: a statement
                # for each few newcomers would have the store fall behind a busy host.
                if run.id in unwritten:
                    taken.extend(map(unwritten.pop, list(unwritten)))
                if taken:
                    stored.put(tx, taken)

            unwritten[run.id] = run
            store.later(write)

    def amend(self, run: PastRun, *, is_new: bool = False) -> None:
        tells = run.ending is not Ending.STOPPED or run.outcome is not None
        belongs = [
            (stored.of_agent(run.agent), tells),
            (stored.confirmed_of(run.agent, run.version), run.passed is not None),
        ]
        if run.case is not None:
            belongs.append((stored.of_case(run.case), tells and not run.nested))
            belongs.append((stored.of_agent_and_case(run.agent, run.case), tells))
        with self._lock:
            for selection, inside in belongs:
                if (is_new and not inside) or (window := self._windows.get(selection)) is None:
                    continue
                if is_new:
                    window.append(run)
                else:
                    window.merge({run.id: run if inside else None})
                if window.is_awaited and len(window.edits) < selection.limit:
                    window.edits[run.id] = run if inside else None

    def read_wanted(self) -> None:
        """Read the windows that were asked for, on this thread."""
        with self._reading:
            while (store := self._store()) and (windows := list(self._wanted)):
                found: list[list[PastRun]] = []
                try:
                    with suppress(StoreError), store.reading(fresh=False) as tx:
                        found = [stored.latest(tx, window.selection) for window in windows]
                finally:
                    self._deliver(windows, found)

    def _deliver(self, windows: list[Window], found: list[list[PastRun]]) -> None:
        with self._lock:
            self._is_prompt = bool(found) and time.monotonic() - windows[0].asked_at < PATIENCE
            for window, runs in zip(windows, found, strict=False):
                window.merge({run.id: run for run in runs} | window.edits)
            for window in windows:
                window.is_awaited, window.edits = False, {}
                self._wanted.popleft()
            while self._waiting:
                self._waiting.pop().put(None)


class Scores:
    """One run's risk, the trust in its agent, and the earlier runs that they draw on."""

    live_risk = risk_findings.UNREMARKABLE  # what gates read, even in calls that outlast the run
    final: Assessment | None = None  # once it has completed
    trust = confirmed = Belief()
    precedent = NO_PRECEDENT
    has_outcome = False  # one was recorded while the run was still going
    was_high = False
    declared_error: str | None = None
    settled: dict[str, Any] | None = None  # as stored; later calls then change only the totals
    history: History
    # Of the agent, of its version's confirmed runs, then of the case: its own and everyone's.
    windows: list[Window]
    is_recalling = False

    def __init__(self) -> None:
        self.meter = RiskMeter()

    @property
    def risk(self) -> float:
        return self.final.score if self.final else self.live_risk

    @property
    def reasons(self) -> tuple[str, ...]:
        return risk_findings.reasons((self.final or self.meter).findings)

    @property
    def is_high(self) -> bool:
        return self.live_risk >= HIGH_RISK

    def read_trust(self) -> None:
        self.trust, self.confirmed = self.windows[0].belief, self.windows[1].belief

    def dump(self, *, done: bool) -> dict[str, Any]:
        """The risk as shown, which no later weights can alter, and what is needed to go on."""
        if self.settled:
            return self.settled
        if self.is_recalling:
            self.read_trust()
        shown = {"score": self.risk, "reasons": self.reasons}
        state = {"shown": shown, "trust": self.trust, "confirmed": self.confirmed}
        return state if done else state | {"risk": self.meter.to_json()}

    def settle(self, state: dict[str, Any], risk: float | None) -> None:
        self.settled, self.trust = state, Belief(*state["trust"])
        self.live_risk = risk or self.live_risk

    def load(self, state: dict[str, Any]) -> None:
        self.meter = RiskMeter.from_json(state["risk"])
        self.live_risk = self.meter.score
        self.was_high = self.is_high


class _Histories(Part):
    stage = Stage.THREADS

    def __init__(self) -> None:
        self.by_store: WeakKeyDictionary[Store, History] = WeakKeyDictionary()
        self.without_store = History(None)
        self.reader = Worker("history", self._read, delay=0)

    def all(self) -> list[History]:
        stores = (key() for key in self.by_store.keyrefs())
        return [history for store in stores if store and (history := self.by_store.get(store))]

    def close(self) -> None:
        self.reader.stop()

    def _read(self) -> None:
        for history in self.all():
            history.read_wanted()


def history_of(store: "Store | None") -> History:
    known = runtime.get(_Histories)
    if store is None:
        return known.without_store
    return known.by_store.get(store) or known.by_store.setdefault(store, History(store))


def _evict_expired() -> int:
    return sum(history.evict_expired() for history in runtime.get(_Histories).all())


caches.evictors.append(_evict_expired)
