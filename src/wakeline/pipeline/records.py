"""A call and its run as data. Readers and gates fill them in, and the pipeline reads them."""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanContext

from wakeline._runtime import forks, randomness
from wakeline.pipeline.history import Scores
from wakeline.pricing.totals import Gap, Totals, gap_of
from wakeline.schema import labels as custom_labels
from wakeline.schema.attributes import SCOPE, USAGE_UNKNOWN
from wakeline.schema.enums import DONE, MODEL, TOOL, ChangeRisk, ExecutionStatus, Kind, RunStatus
from wakeline.schema.errors import RunStopped
from wakeline.schema.fleet_rules import SharedBudget
from wakeline.schema.frozen import FrozenDict
from wakeline.schema.limits import Budget, Expect
from wakeline.schema.rows import CheckpointRow, RunRow, Tokens
from wakeline.store import Tx, active
from wakeline.store import run_table as stored_runs
from wakeline.store.engine import to_json

if TYPE_CHECKING:
    from wakeline.store import Store

MAX_NAME_LENGTH = 256


class Labels(NamedTuple):
    conversation_id: str | None = None
    user_id: str | None = None
    case: str | None = None
    version: str | None = None
    parent_run_id: str | None = None
    custom: FrozenDict = custom_labels.EMPTY  # the user's own
    # Holds one id, which the next outermost run takes out.
    next_run_id: list[str] | None = None
    # The listeners of the `stream()` calls that enclose this code.
    taps: tuple[Any, ...] = ()


NO_LABELS = Labels()


class CallRecord:
    """One span's worth of work, whoever reported it. For a run's own span, `run` is that run.

    Defaults sit on the class, so that a call pays only for the fields that it sets.
    """

    context: SpanContext = INVALID_SPAN_CONTEXT  # its trace id and span id
    parent: "CallRecord | None" = None
    run: "LiveRun | None" = None
    labels: Labels = NO_LABELS
    source = SCOPE  # the instrumentation scope that reported it
    started_ns = 0
    ended_ns = 0
    clock_offset_ns = 0  # from the steady clock to the wall clock, as its outermost call found it
    status = ExecutionStatus.RUNNING
    error_type: str | None = None
    error_expected = False
    billable = True  # False when another record accounts for the same work

    # Model calls
    operation = "chat"
    provider: str | None = None
    request: Mapping[str, Any] = {}  # its settings, as span attributes
    response_model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    left_out: Mapping[str, int] | None = None  # what has no rate, so that `cost` is partial
    price_extra: Any = None
    delivered = 0.0  # tokens' worth of streamed text, counted only under a budget
    first_chunk_seconds: float | None = None
    retries = 0
    billed_outside = False  # a second report, of a request whose first belongs to no run

    # Tool calls
    call_id: str | None = None
    aliases: Collection[str] = ()
    risk: ChangeRisk | None = None
    arguments_digest: str | None = None
    result_digest: str | None = None
    unknown_digest: str | None = None  # stands in for either, where a span does not give the value
    replayed = False

    # Guardrails and handoffs
    triggered = False
    reason: str | None = None

    # What the gates note
    # From `parent_run_id`, on an outermost run's own call or on a call outside any run
    agents_above: tuple[str, ...] = ()  # innermost first
    shared: tuple[SharedBudget, ...] = ()  # only outside a run, which keeps its own
    counted = False  # already in its runs' call counts
    estimate: Callable[[], Tokens] | None = None  # from the request; asked for only under a budget
    reserved: tuple[float, int] | None = None  # dollars and tokens held while in flight
    admitted = False  # ahead of time, on a thread, so its gate has nothing left to do
    metered = False  # already in its limits' counts
    ticket: Any = None  # what a model call has yet to settle with its limits
    approval_id: str | None = None
    goes_ahead = False  # approved and at work, so another call's block does not reach into it
    notified = False  # an approver or a subscriber had word of it before it ran

    waiting = 0  # calls inside it that wait for a person
    waiting_since_ns = 0
    waited_ns = 0

    # What the pipeline notes
    in_totals = False  # its usage has been added to its runs
    alarm: str | None = None  # why it made its run's risk high
    kept: Any = None  # on an outermost call: its trace, if that is kept in memory

    def __init__(self, kind: Kind, name: str) -> None:
        self.kind = kind
        self.name = name[:MAX_NAME_LENGTH]
        # Content, and whatever else goes on its span when it ends
        self.attributes: dict[str, Any] = {}

    def now_ns(self) -> int:
        """The time of day by a clock that never steps, shared by all calls under one root."""
        offset = self.clock_offset_ns
        return time.perf_counter_ns() + offset if offset else time.time_ns()

    @property
    def seconds_waited(self) -> float:
        since = self.waiting_since_ns
        return (self.waited_ns + (self.now_ns() - since if since else 0)) / 1e9

    def outwards(self) -> Iterator["CallRecord"]:
        """This call, then each that encloses it."""
        each: CallRecord | None = self
        while each is not None:
            yield each
            each = each.parent

    @property
    def agent(self) -> str | None:
        return self.run.agent if self.run else None

    @property
    def seconds(self) -> float:
        return (self.ended_ns - self.started_ns) / 1e9

    @property
    def model(self) -> str:
        """The model to price: the one that answered, else the one that was asked for."""
        return self.response_model or self.name

    @property
    def gap(self) -> Gap | None:
        """What is not known of a finished model call's bill."""
        replied = self.first_chunk_seconds is not None or USAGE_UNKNOWN in self.attributes
        return gap_of(self.status, self.operation, self.tokens, self.cost, replied, self.left_out)

    @property
    def digests(self) -> str | None:
        """What the store keeps of a tool's arguments and result. An unknown part is empty."""
        if self.kind is not TOOL:
            return None
        arguments, result, unknown = self.arguments_digest, self.result_digest, self.unknown_digest
        if unknown:
            arguments, result = (None if each == unknown else each for each in (arguments, result))
        return f"{arguments or ''}:{result or ''}"

    @property
    def is_reserved(self) -> bool:
        """Whether a budget or a limit holds an estimate for it."""
        return bool(self.reserved or self.ticket)

    def is_like(self, operation: str) -> bool:
        """Whether a request of this kind could be the one that this model call stands for."""
        return (operation == "embeddings") == (self.operation == "embeddings")

    def take_over(self) -> None:
        """Before its gates: take the place of an outer report of the same request, if any."""

    def add_event(self, name: str, attributes: Mapping[str, Any]) -> None:
        """Only a call that is still open has a span to put it on."""


class Signal(NamedTuple):
    """A person's request to stop a run."""

    action: str  # "pause" or "abort"
    reason: str | None = None  # of an inherited pause, the id of the run that was paused


# The runs that this process is working on, by id.
live: dict[str, "LiveRun"] = {}
# In a forked child: the parent's runs that it works for, and where their signals come from.
inherited: dict["LiveRun", "Store"] = {}
# Called when a run's row is written, since another process can pause or abort it from then on.
on_persist: list[Callable[[], None]] = []

_KEY_WITHOUT_A_STORE = os.urandom(32)
# 2**128 over the golden ratio, so that a small difference in time reaches an id's first digits
_SPREAD = 0x9E3779B97F4A7C15F39CC0605CEDC835


def digest_key(store: "Store | None") -> bytes:
    """For the digests of tools' arguments and results."""
    return store.key if store else _KEY_WITHOUT_A_STORE


def _new_id() -> str:
    """Unique across forks and restored snapshots, whatever seeds `random`.

    `os.urandom` lets go of the GIL for an instant, which restarts the wait of each thread that
    wants it. Runs in quick succession would starve the store's writer.
    """
    bits = randomness.source.getrandbits(128) + time.time_ns() * _SPREAD
    return (bits % 2**128).to_bytes(16).hex()


class LiveRun:
    """A run while this process works on it. One lock, shared by an outermost run and its
    descendants, guards all their state.
    """

    status = RunStatus.RUNNING
    reason: str | None = None
    # None while the run is not stored: the store is off, or nothing has asked for one.
    store: "Store | None" = None
    signal: Signal | None = None
    watched: tuple[Any, ...] = ()  # the ledger's areas, which its tools and children watch too
    checkpoint: CheckpointRow | None = None
    ordinal = 0
    attempt = 1
    revision = 0
    earlier_seconds = 0.0  # at work in earlier attempts
    earlier_span: tuple[str, str] | None = None  # the last attempt's trace id and span id
    shared: tuple[SharedBudget, ...] = ()  # its own and its ancestors', in any process
    knows_parent = False  # it has taken the labels and budgets of its `parent_run_id`
    has_model_span = False  # another instrumentor's, which is counted only once it ends
    has_remote_child = False  # whose usage is in the store, and not in `totals`
    # On an outermost run: the ids of tool calls whose results a kept conversation has, and of
    # runs that skip their completed children
    answered: frozenset[str] = frozenset()
    was_stopped = False  # on an outermost run: a stop has left a run or a framework inside it
    # In a forked child: the store that its parent was watching, until the child watches it too.
    unwatched_store: "Store | None" = None
    asks_parent = False  # in a forked child: a gate has to look for signals first
    needs_closing = False  # on an outermost run: it may leave approvals or stopped children behind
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
        self.children_by_name: dict[str, int] = defaultdict(int)
        self.blocked_on: set[str] = set()  # the ids of pending approvals
        # On a continued run: its unfinished descendants, by parent id, name and ordinal.
        self.unfinished: dict[tuple[str | None, str, int], tuple[RunRow, CheckpointRow | None]] = {}
        # Each ends a call that would otherwise stay open: a background response never polled.
        self.before_end: list[Callable[[], None]] = []
        self.scores = Scores()

    @property
    def seconds(self) -> float:
        return self.seconds_at(self.call.ended_ns or self.call.now_ns())

    def seconds_at(self, now_ns: int) -> float:
        """Time at work over all attempts, without the time spent waiting for a person."""
        waits, ends = self.waiting_since_ns or now_ns, self.call.ended_ns or now_ns
        at_work = (waits if waits < ends else ends) - self.call.started_ns - self.waited_ns
        return self.earlier_seconds + (at_work / 1e9 if at_work > 0 else 0.0)

    def count(self, call: CallRecord, calls: int = 1) -> None:
        """Add a call to the counts here and above, or take it out again. Needs the lock."""
        call.counted = calls > 0
        for run in self.lineage:
            if call.kind is MODEL:
                run.totals.model_calls += calls
            elif call.kind is TOOL:
                run.totals.tool_calls += calls

    def reserve(self, call: CallRecord, amount: tuple[float, int] | None) -> None:
        """Hold dollars and tokens for a call in flight, or let go with None. Needs the lock."""
        if not (call.reserved or amount):
            return
        changes = [(held, sign) for held, sign in ((call.reserved, -1), (amount, 1)) if held]
        before = [(r, r.reserved_calls, r.reserved_cost, r.reserved_tokens) for r in self.lineage]
        try:
            for held, sign in changes:
                for run in self.lineage:
                    run.reserved_calls += sign
                    run.reserved_cost += sign * held[0]
                    run.reserved_tokens += sign * held[1]
            call.reserved = amount
        except BaseException:  # a signal handler raised on the way
            for run, calls, cost, tokens in before:
                run.reserved_calls, run.reserved_cost, run.reserved_tokens = calls, cost, tokens
            raise

    def withdraw(self, call: CallRecord) -> None:
        """Undo an admission, for a call that turns out to be counted elsewhere."""
        with self.lock:
            self.reserve(call, None)
            if call.counted:
                self.count(call, -1)

    def require_store(self) -> "Store":
        """Where its control state goes. Raises `StoreError` when the store is off."""
        return self.store or active.require()

    def save(self) -> None:
        """Queue this run's row, and those of its ancestors, whose totals include it."""
        for run in self.lineage:
            # A forked child has only a stale copy of its parent's runs.
            if run.store is not None and run.pid == os.getpid():
                run.store.save_run(run)

    def save_ended(self) -> None:
        """As `save`, with its own row made now, so that the queue does not keep the run alive."""
        if self.store is not None and self.pid == os.getpid():
            with self.lock:  # or this could replace what a late call has queued since
                self.store.save_run(self.row())
        if self.parent:
            self.parent.save()

    def persist(self, store: "Store", tx: Tx) -> None:
        """Write the same rows now, beside the control state that refers to them."""
        for run in self.lineage:
            if run.pid == os.getpid():
                stored_runs.put(tx, run.row())
            run.store = store
        for notify in on_persist:
            notify()

    def row(self) -> RunRow:
        trace_id, span_id, _, _, _, has_span = self.call.context[:6]
        with self.lock:
            self.revision += 1
            totals, tokens = self.totals, self.totals.tokens
            state: dict[str, Any] = {
                "budget": vars(self.budget) if self.budget else None,
                "assumed": [self.assumed_cost, self.assumed_tokens],
                "scores": self.scores.dump(done=self.status in DONE),
            }
            if self.attempt > 1:  # a span is stored only at its end, which a crash prevents
                state["continued_ns"] = self.call.started_ns
            return RunRow(
                id=self.id,
                parent_id=self.parent_id,
                root_id=self.root.id,
                ordinal=self.ordinal,
                kind=self.kind._value_,
                agent=self.agent,
                case_name=self.case,
                version=self.version,
                conversation_id=self.labels.conversation_id,
                user_id=self.labels.user_id,
                status=self.status._value_,
                reason=self.reason,
                trace_id=trace_id.to_bytes(16).hex() if has_span else None,
                span_id=span_id.to_bytes(8).hex() if has_span else None,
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
                risk=self.scores.risk,
                state=to_json(state),
                attempt=self.attempt,
                revision=self.revision,
                labels=custom_labels.encode(self.labels.custom),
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
            custom=custom_labels.merged(custom_labels.decode(row.labels), self.labels.custom),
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
            for name, count in position["children"].items():
                self.children_by_name[name] += count
            for run in self.lineage:
                run.passed.update(position["passed"])


def _disown() -> None:
    """A forked child still obeys its parent's gates, but only the parent writes the rows."""
    for run in live.values():
        run.lock, run.store, run.unwatched_store = threading.RLock(), None, run.store
        run.asks_parent = True
    for run, store in inherited.items():
        run.lock, run.unwatched_store, run.asks_parent = threading.RLock(), store, True
    live.clear()
    inherited.clear()


forks.register(in_child=_disown)
