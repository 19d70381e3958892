"""The live state of one run."""

import itertools
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, NamedTuple

from wakeline.pipeline.records import CallRecord
from wakeline.pipeline.run_scores import RunScores
from wakeline.pricing.totals import Totals
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import RunStopped
from wakeline.schema.limits import Budget, Expect
from wakeline.schema.rows import CheckpointRow, RunRow
from wakeline.store import Store, Tx
from wakeline.store import runs as stored_runs


class Signal(NamedTuple):
    """A person's request to stop a run."""

    action: str  # "pause" or "abort"
    reason: str | None = None


# The runs that this process is working on, by id.
live: dict[str, "LiveRun"] = {}
# Called when a run's row is written, since another process can pause or abort it from then on.
on_persist: list[Callable[[], None]] = []

_ID_KEY = os.urandom(16)
_numbers = itertools.count()


def _new_id() -> str:
    """Unique across forks and restored snapshots, whatever seeds `random`.

    `os.urandom` lets go of the GIL for an instant, which restarts the wait of each thread that
    wants it. Runs in quick succession would starve the store's writer.
    """
    unique = b"%d %d %d" % (os.getpid(), time.time_ns(), next(_numbers))
    return blake2b(unique, key=_ID_KEY, digest_size=16).hexdigest()


class LiveRun:
    """One lock, shared by an outermost run and its descendants, guards all their state."""

    status = RunStatus.RUNNING
    reason: str | None = None
    # None while the run is not stored: the store is off, or nothing has asked for one.
    store: Store | None = None
    signal: Signal | None = None
    watched: tuple[Any, ...] = ()  # the ledger's areas, which its tools and children watch too
    checkpoint: CheckpointRow | None = None
    ordinal = 0
    attempt = 1
    revision = 0
    earlier_seconds = 0.0  # at work in earlier attempts
    earlier_span: tuple[str, str] | None = None  # the last attempt's trace id and span id
    untidy = False  # on an outermost run: it may leave approvals or stopped children behind
    waiting = 0  # calls that wait for a person
    waiting_since_ns = 0
    waited_ns = 0
    # On an outermost run: the calls at an approval gate, and those in which a stop was raised
    # that a person has yet to lift.
    asking: frozenset[CallRecord] = frozenset()
    stopped_in: frozenset[CallRecord] = frozenset()
    announced: RunStatus | None = None  # the last status that subscribers were told
    # What budgets count beside the totals: calls in flight, and calls of unknown cost or usage.
    reserved_calls = reserved_tokens = assumed_tokens = 0
    reserved_cost = assumed_cost = 0.0
    # The largest single call so far, kept on the outermost run to estimate the next.
    largest_cost = 0.0
    largest_call_tokens = 0

    def __init__(
        self,
        call: CallRecord,
        parent: "LiveRun | None",
        budget: Budget | None,
        expect: Expect | None,
    ) -> None:
        self.id = _new_id()
        self.pid = os.getpid()
        self.call = call
        self.kind = call.kind
        self.agent = call.name
        self.labels = call.labels
        self.case = call.labels.case
        self.version = call.labels.version
        self.budget = budget
        self.expect = expect
        self.parent = parent
        self.parent_id = parent.id if parent else call.labels.parent_run_id
        self.lineage: tuple[LiveRun, ...] = (self, *parent.lineage) if parent else (self,)
        self.root = self.lineage[-1]
        self.lock: threading.RLock = parent.lock if parent else threading.RLock()
        self.started_ns = call.started_ns
        self.totals = Totals()
        # Why the run is stopped: "abort", "budget", "pause" or the id of a pending approval.
        self.stops: dict[str, RunStopped] = {}
        # The decided approvals that this run and its children have got past.
        self.passed: set[str] = set()
        # On an outermost run: those of them whose calls have not ended, and the calls that are
        # passing an approval gate or have passed one in an asyncio task, with that task.
        self.in_use: dict[CallRecord, str] = {}
        self.at_work: dict[CallRecord, object] = {}
        self.children_by_name: Counter[str] = Counter()
        self.blocked_on: set[str] = set()  # the ids of pending approvals
        # On a continued run: its unfinished descendants, by parent id, name and ordinal.
        self.unfinished: dict[tuple[str | None, str, int], tuple[RunRow, CheckpointRow | None]] = {}
        # Each ends a call that would otherwise stay open: a background response never polled.
        self.before_end: list[Callable[[], None]] = []
        self.scores = RunScores(self)

    @property
    def seconds(self) -> float:
        """Time at work over all attempts, without the time spent waiting for a person."""
        until = self.waiting_since_ns or self.call.ended_ns or time.time_ns()
        return self.earlier_seconds + max(0, until - self.call.started_ns - self.waited_ns) / 1e9

    def save(self) -> None:
        """Queue this run's row, and those of its ancestors, whose totals include it."""
        pid = os.getpid()  # a forked child has only a stale copy of its parent's runs
        for run in self.lineage:
            if run.store is not None and run.pid == pid:
                run.store.save_run(run)

    def persist(self, store: Store, tx: Tx) -> None:
        """Write the same rows now, beside the control state that refers to them."""
        for run in self.lineage:
            if run.pid == os.getpid():
                stored_runs.put(tx, run.row())
            run.store = store
        for notify in on_persist:
            notify()

    def row(self) -> RunRow:
        span = self.call.span.get_span_context()
        with self.lock:
            self.revision += 1
            totals, tokens = self.totals, self.totals.tokens
            state = {
                "budget": vars(self.budget) if self.budget else None,
                "assumed": [self.assumed_cost, self.assumed_tokens],
                "scores": self.scores.dump(),
            }
            return RunRow(
                id=self.id,
                parent_id=self.parent_id,
                root_id=self.root.id,
                ordinal=self.ordinal,
                kind=self.kind.value,
                agent=self.agent,
                case_name=self.case,
                version=self.version,
                conversation_id=self.labels.conversation_id,
                user_id=self.labels.user_id,
                status=self.status.value,
                reason=self.reason,
                trace_id=f"{span.trace_id:032x}" if span.is_valid else None,
                span_id=f"{span.span_id:016x}" if span.is_valid else None,
                started_ns=self.started_ns,
                ended_ns=self.call.ended_ns or None,
                seconds=self.seconds,
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cache_read,
                cache_write_tokens=tokens.cache_write,
                reasoning_tokens=tokens.reasoning,
                cost=totals.cost,
                unpriced_calls=totals.unpriced_calls,
                unmetered_calls=totals.unmetered_calls,
                model_calls=totals.model_calls,
                tool_calls=totals.tool_calls,
                risk=self.scores.risk_score,
                state=json.dumps(state),
                attempt=self.attempt,
                revision=self.revision,
            )

    def carry_on(self, row: RunRow, checkpoint: CheckpointRow | None) -> None:
        """Take over from the attempt that `row` records."""
        state = json.loads(row.state)
        self.id, self.started_ns, self.attempt = row.id, row.started_ns, row.attempt + 1
        self.parent_id = self.parent_id or row.parent_id
        self.case, self.version = self.case or row.case_name, self.version or row.version
        self.labels = self.call.labels = self.labels._replace(
            conversation_id=self.labels.conversation_id or row.conversation_id,
            user_id=self.labels.user_id or row.user_id,
            case=self.case,
            version=self.version,
        )
        self.earlier_seconds = row.seconds
        self.earlier_span = (row.trace_id, row.span_id) if row.trace_id and row.span_id else None
        self.totals = Totals.from_row(row)
        self.assumed_cost, self.assumed_tokens = state["assumed"]
        if self.budget is None and state["budget"]:
            self.budget = Budget(**state["budget"])
        self.scores.load(state["scores"])
        self.checkpoint = checkpoint
        if checkpoint:
            position = json.loads(checkpoint.position)
            self.children_by_name.update(position["children"])
            for run in self.lineage:
                run.passed.update(position["passed"])


def _disown() -> None:
    """A forked child still obeys its parent's gates, but only the parent writes the rows."""
    for run in live.values():
        run.lock, run.store = threading.RLock(), None
    live.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
