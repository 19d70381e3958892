"""Hold ended spans until their trace settles, then store its runs and pass on enriched copies.

A trace that gets more spans settles again, from all that the store and a small cache know of it.
"""

import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from opentelemetry.sdk.trace import ReadableSpan

from wakeline._runtime import exits
from wakeline._runtime.faults import contained, count_drop
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import acquired
from wakeline._runtime.worker import Worker
from wakeline.otlp.span_queue import SpanQueue
from wakeline.otlp.span_rows import characters_in
from wakeline.pipeline import span_reader, span_tree, stored_spans
from wakeline.pipeline.duplicates import Bill, Bills
from wakeline.pipeline.records import CallRecord, Labels, digest_key
from wakeline.pipeline.span_tree import Node, SpanTree
from wakeline.pipeline.steps import Pipeline
from wakeline.pricing.prices import PriceBook
from wakeline.schema.errors import StoreError
from wakeline.schema.rows import RunRow
from wakeline.store import Store, Tx, run_table, spans
from wakeline.store.spans import SpanRow

HOLD_SECONDS = 5.0  # after a trace's latest span, once its root has come
MAX_HOLD_SECONDS = 300.0  # after its first
MAX_HELD_SPANS = 16_384
MAX_HELD_CHARACTERS = 64_000_000
MAX_REMEMBERED = 8_192  # spans that have settled
HELP_AT = 2_048  # past this many unread spans the caller helps, so that none can outrun the thread
TRACES_AT_ONCE = 256
STORE_WAIT = 0.5


@dataclass(slots=True)
class _Trace:
    last_due: float
    due: float
    nodes: dict[int, Node] = field(default_factory=dict)
    rows: dict[int, SpanRow] = field(default_factory=dict)  # its spans in the store
    stored_spans: int | None = 0  # how many there are. None if the store did not answer
    characters: int = 0
    has_root: bool = False


class Assembler(ForkAware):
    def __init__(
        self,
        store: Store | None,
        prices: PriceBook | None,
        keeps_content: bool,
        pass_on: Callable[[ReadableSpan], None],
    ) -> None:
        self._store, self._prices = store, prices
        self._keeps_content, self._pass_on = keeps_content, pass_on
        self._queue = SpanQueue(store, None)
        self._worker = Worker("traces", self._work, delay=1.0)
        super().__init__()
        if store:
            store.holders.add(self)

    def start_afresh(self) -> None:
        self._unread: deque[tuple[ReadableSpan, CallRecord | None, Labels | None]] = deque()
        self._lock, self._is_working = threading.RLock(), False
        self._held: dict[int, _Trace] = {}  # oldest first
        self._spans = self._characters = self._remembered = 0
        self._settled: OrderedDict[int, dict[int, Node]] = OrderedDict()
        self._by_response: dict[str, Bill] = {}
        # How many spans the store should have of each trace that has just settled
        self._expected: deque[tuple[float, dict[int, int]]] = deque(maxlen=TRACES_AT_ONCE)

    def add(
        self, span: ReadableSpan, live: CallRecord | None = None, given: Labels | None = None
    ) -> None:
        """`live` is the span's call, if it has been through this process's own pipeline.

        `given` is what `context` said where the span started.
        """
        self._unread.append((span, live, given))
        self._worker.nudge()
        if len(self._unread) > HELP_AT:
            self._work()

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        self._work(everything=True)
        return self._queue.flush(max(deadline - time.monotonic(), 0))

    def settle_ended(self, timeout: float) -> None:
        # With a limit, since a subscriber of another assembler may be the one who reads.
        with acquired(self._lock, timeout) as held:
            if held:
                self._work(ended=True)

    def close(self, timeout: float) -> None:
        self._work(everything=True)
        self._worker.stop()
        self._queue.close(timeout)

    def _work(self, *, everything: bool = False, ended: bool = False) -> float | None:
        """Returns the seconds until there is more to do."""
        with exits.uninterrupted(), self._lock:
            if self._is_working:  # a subscriber has ended a span, or asked for a flush
                return None
            self._is_working = True
            try:
                self._look_again()
                for _ in range(len(self._unread)):
                    with contained("reading a span"):
                        self._hold(*self._unread.popleft())
                for trace in self._held.values() if ended else ():
                    if trace.has_root:
                        trace.due = 0
                self._settle_due(math.inf if everything else time.monotonic())
            finally:
                self._is_working = False
            return 1.0 if self._held or self._expected else None

    def _trace(self, trace_id: int) -> _Trace:
        if (trace := self._held.get(trace_id)) is None:
            due = time.monotonic() + MAX_HOLD_SECONDS
            trace = self._held[trace_id] = _Trace(due, due)
            trace.has_root = trace_id in self._settled and any(
                node.is_root for node in self._settled[trace_id].values()
            )
        return trace

    def _hold(self, span: ReadableSpan, live: CallRecord | None, given: Labels | None) -> None:
        trace = self._trace(span.context.trace_id)
        if span.context.span_id in trace.nodes:
            return
        for node in span_tree.nodes_of(span, digest_key(self._store)):
            if node.read and live:
                self._note_live(node, node.read, live)
            if node.read and given:
                node.read.labels = span_reader.inherited(given, node.read.labels)
            trace.nodes[node.span_id] = node
            trace.has_root |= node.is_root
            self._spans += 1
        size = sum(map(characters_in, (span, *span.events)))
        trace.characters += size
        self._characters += size
        if trace.has_root:
            trace.due = min(time.monotonic() + HOLD_SECONDS, trace.last_due)

    def _note_live(self, node: Node, call: CallRecord, live: CallRecord) -> None:
        node.published = True
        node.owned = bool(live.run and self._store and live.run.store is self._store)
        call.arguments_digest, call.result_digest = live.arguments_digest, live.result_digest
        if self._prices:
            call.cost, call.price_extra = None, live.price_extra

    def _settle_due(self, now: float) -> None:
        due = [trace_id for trace_id, trace in self._held.items() if trace.due <= now]
        if self._spans > MAX_HELD_SPANS or self._characters > MAX_HELD_CHARACTERS:
            # Half of them, the whole ones first: the others' runs would be scored on less.
            by_need = sorted(self._held, key=lambda trace_id: not self._held[trace_id].has_root)
            due = list({*due, *by_need[: len(by_need) // 2 + 1]})
        # As they ended, so that each run is scored against those before it.
        due.sort(key=lambda trace_id: (_end_of(self._held[trace_id]), trace_id))
        waiting = iter(due)
        while traces := {each: self._held.pop(each) for each in islice(waiting, TRACES_AT_ONCE)}:
            self._spans -= sum(len(trace.nodes) for trace in traces.values())
            self._characters -= sum(trace.characters for trace in traces.values())
            self._settle(traces)

    def _settle(self, traces: dict[int, _Trace]) -> None:
        for trace_id, trace in traces.items():
            earlier = self._settled.pop(trace_id, {})
            self._remembered -= len(earlier)
            trace.nodes |= earlier
        stored, expected = self._read_store(traces), {}
        for trace_id, trace in traces.items():
            added = None
            with contained("settling a trace"):
                added = self._settle_one(trace, stored)
            if added is None:
                count_drop("spans", "their trace could not be settled", len(trace.nodes))
            else:
                # -1 has it settled again, once the store answers.
                expected[trace_id] = (
                    -1 if trace.stored_spans is None else trace.stored_spans + added
                )
            self._remember(trace_id, trace.nodes)
        if self._store:
            self._expected.append((time.monotonic() + HOLD_SECONDS, expected))

    def _settle_one(self, trace: _Trace, stored: dict[str, RunRow]) -> int:
        """Returns how many spans it adds to the store."""
        tree = SpanTree(trace.nodes, stored, self._store)
        placed = tree.settle(Pipeline(self._prices, Bills(self._by_response)))
        # A span outside any run is stored only if it may yet tie a call to one.
        links: set[int | None] = set()
        for node, call, _ in placed:
            above: Node | None = node if call else None
            while above and above.parent_id not in links:
                links.add(above.parent_id)
                above = trace.nodes.get(above.parent_id or 0)
        added, changed = 0, []
        for each in placed:
            node = each.node
            if node.is_new and node.span:
                copy = stored_spans.copy_of(node.span, each, self._keeps_content)
                self._pass_on(copy)
                if each.call or each.run or node.span_id in links:
                    self._queue.add(copy, digests=each.call.digests if each.call else None)
                    added += 1
            elif (row := trace.rows.get(node.span_id)) and row.run_id not in tree.owned:
                changed += stored_spans.restated(row, each)
        if changed and self._store:
            self._store.later(partial(spans.restate, rows=changed))
        return added

    def _remember(self, trace_id: int, nodes: dict[int, Node]) -> None:
        """The store lacks most plain spans, and may be off or behind."""
        kept = dict(islice(nodes.items(), MAX_REMEMBERED))
        for node in kept.values():
            node.span, node.is_new = None, False
        self._settled[trace_id] = kept
        self._remembered += len(kept)
        while self._remembered > MAX_REMEMBERED:
            self._remembered -= len(self._settled.popitem(last=False)[1])

    def _read_store(self, traces: dict[int, _Trace]) -> dict[str, RunRow]:
        """Add each trace's stored spans to it, and return the rows of their runs."""
        if (store := self._store) is None:
            return {}
        self._is_written()
        try:
            with store.reading(fresh=False) as tx:
                sizes = spans.sizes_of_traces(tx, [f"{trace_id:032x}" for trace_id in traces])
                for name, (count, has_runs) in sizes.items():
                    trace = traces[int(name, 16)]
                    trace.stored_spans = count
                    self._add_stored(tx, name, trace, has_runs)
                nodes = [node for trace in traces.values() for node in trace.nodes.values()]
                found = run_table.with_ids(tx, [node.run_id for node in nodes if node.run_id])
        except StoreError:
            for trace in traces.values():
                trace.stored_spans = None
            return {}
        return {row.id: row for row in found}

    def _add_stored(self, tx: Tx, trace_id: str, trace: _Trace, has_runs: bool) -> None:
        nodes, key = trace.nodes, digest_key(self._store)
        if has_runs or any(node.run_id for node in nodes.values()):
            rows = spans.of_trace(tx, trace_id)
        else:  # no totals can change, so a long trace need not be read whole
            near = {*nodes, *(node.parent_id for node in nodes.values() if node.parent_id)}
            rows = spans.with_ids(tx, trace_id, [f"{span_id:016x}" for span_id in near])
        for row in rows:
            stored = stored_spans.node_of(row, key)
            node = nodes.setdefault(stored.span_id, stored)
            if node.is_new:  # it has come twice, and what was made of it then stands
                node = nodes[stored.span_id] = stored
            node.span, node.is_new, trace.rows[node.span_id] = None, False, row

    def _is_written(self) -> bool:
        """Wait a moment for our own writes, unless the store is known to be stuck."""
        store = self._store
        return bool(store and store.writer.stuck_for() < STORE_WAIT and store.flush(STORE_WAIT))

    def _look_again(self) -> None:
        """Another process may have stored spans of a trace while it settled here."""
        expected, store = self._expected, self._store
        with suppress(StoreError):
            while store and expected and expected[0][0] <= time.monotonic() and self._is_written():
                counts = {f"{trace_id:032x}": count for trace_id, count in expected[0][1].items()}
                with store.reading(fresh=False) as tx:
                    sizes = spans.sizes_of_traces(tx, list(counts))
                expected.popleft()
                for name, (count, has_runs) in sizes.items():
                    if has_runs and count > counts[name]:
                        self._trace(int(name, 16)).due = 0


def _end_of(trace: _Trace) -> int:
    return max((node.ended_ns for node in trace.nodes.values()), default=0)
