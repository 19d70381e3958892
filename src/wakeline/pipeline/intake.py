"""Store spans that another process has sent, before it is told that they have arrived.

Nothing is held in memory, as it is by the assembler. Each span is stored at once, outside any run
if its run's span has yet to come. That one then makes its run of what the store has.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from opentelemetry.sdk.trace import ReadableSpan

from wakeline._runtime.faults import contained
from wakeline.otlp.span_rows import as_dict, span_row
from wakeline.pipeline import conventions, screening, sent_spans, span_tree, stored_spans
from wakeline.pipeline.duplicates import Bill, Bills
from wakeline.pipeline.span_tree import Node, Placed, SpanTree
from wakeline.pipeline.steps import Pipeline
from wakeline.pricing.prices import PriceBook
from wakeline.schema.rows import RunRow
from wakeline.store import Store, Tx, run_table, spans
from wakeline.store.engine import Busy, Row
from wakeline.store.spans import Place, SpanRow

STORE_WAIT = 4.0  # twice this is within the ten seconds that an exporter waits
TRACES_AT_ONCE = 256
MAX_ROUNDS = 5

OWNED = "they name a run that a process writes to this store itself"
UNREADABLE = "they could not be read or stored, and the server's log says why"


@dataclass(slots=True)
class _Trace:
    id: str
    sent: dict[str, ReadableSpan] = field(default_factory=dict)  # by span id
    known: set[str] = field(default_factory=set)  # the spans that its last settling knew of
    nodes: dict[int, Node] = field(default_factory=dict)
    rows: dict[int, SpanRow] = field(default_factory=dict)


class Intake:
    def __init__(self, prices: PriceBook | None, keeps_content: bool) -> None:
        self._prices, self._keeps_content = prices, keeps_content
        self._lock = threading.Lock()
        self._by_response: dict[str, Bill] = {}

    def take(self, store: Store, sent: list[ReadableSpan]) -> Counter[str]:
        """Returns how many spans were refused, by cause. The rest are in the store.

        After a `StoreError` the same spans can be sent again: none counts twice.
        """
        with self._lock:
            _flush(store)  # so that nothing piles up behind a store that is down
            key = store.lasting_key()
            with store.reading(fresh=False) as tx:
                taken = list(sent_spans.believed(tx, sent))
            refused = Counter({OWNED: len(sent) - len(taken)})
            waiting = iter(_traces_of(taken))
            while traces := list(islice(waiting, TRACES_AT_ONCE)):
                refused[UNREADABLE] += self._store_all(store, traces, key)
            return +refused

    def _store_all(self, store: Store, traces: list[_Trace], key: bytes) -> int:
        """Returns how many spans the store does not have afterwards."""
        due, ids = traces, [trace.id for trace in traces]
        for _ in range(MAX_ROUNDS):
            with store.reading(fresh=False) as tx:
                runs = _read(tx, due, key)
            for trace in due:
                with contained("settling a trace"):
                    self._settle(store, trace, runs)
            _flush(store)
            with store.reading(fresh=False) as tx:
                stored = spans.outlines(tx, ids)
            # Another worker of the same server may have stored more of a trace meanwhile.
            if not (due := [each for each in traces if _unowned(stored[each.id]) - each.known]):
                return sum(len(trace.sent.keys() - stored[trace.id].keys()) for trace in traces)
        raise Busy("other processes keep adding to these traces")

    def _settle(self, store: Store, trace: _Trace, runs: Mapping[str, RunRow]) -> None:
        tree = SpanTree(trace.nodes, runs, store, is_open=True)
        new, changed = [], []
        for placed in tree.settle(Pipeline(self._prices, Bills(self._by_response))):
            if span := placed.node.span:
                new.append(self._row(span, placed))
            else:
                changed += stored_spans.restated(trace.rows[placed.node.span_id], placed)
        store.later(partial(_write, new=new, changed=changed))

    def _row(self, span: ReadableSpan, placed: Placed) -> Row:
        copy = stored_spans.copy_of(span, placed, self._keeps_content)
        if not self._keeps_content:  # a wakeline that sent it may have had content on
            copy = screening.without_content(copy)
        service = conventions.text(span.resource.attributes, "service.name")
        digests = placed.call.digests if placed.call else None
        return span_row(copy, as_dict(copy.attributes), service, digests)


def _flush(store: Store) -> None:
    if not store.flush(STORE_WAIT):
        raise store.writer.failure or Busy("the store cannot keep up")


def _write(tx: Tx, new: list[Row], changed: list[Row]) -> None:
    spans.insert(tx, new)
    spans.restate(tx, changed)


def _traces_of(sent: Iterable[ReadableSpan]) -> list[_Trace]:
    """As they ended, so that each run is scored against those before it."""
    traces: dict[str, _Trace] = {}
    for span in sorted(sent, key=lambda span: span.end_time or 0):
        trace_id = f"{span.context.trace_id:032x}"
        trace = traces[trace_id] = traces.pop(trace_id, _Trace(trace_id))  # to the end
        trace.sent.setdefault(f"{span.context.span_id:016x}", span)
    return list(traces.values())


def _unowned(outline: Mapping[str, Place]) -> set[str]:
    return {span_id for span_id, place in outline.items() if not place.is_owned}


def _read(tx: Tx, traces: list[_Trace], key: bytes) -> dict[str, RunRow]:
    """Give each trace its nodes, and return the rows of their runs."""
    outlines = spans.outlines(tx, [trace.id for trace in traces])
    for trace in traces:
        outline, nodes = outlines[trace.id], {}
        parents = {span_id: outline[span_id].parent_id for span_id in _unowned(outline)}
        for span_id in trace.sent.keys() - outline.keys():
            with contained("reading a span"):
                for node in span_tree.nodes_of(trace.sent[span_id], key):
                    nodes[node.span_id] = node
                    parent = node.parent_id and f"{node.parent_id:016x}"
                    parents[f"{node.span_id:016x}"] = parent or None
        trace.known, has_root = set(parents), None in parents.values()
        has_runs = any(place.run_id for place in outline.values())
        if has_root and (has_runs or any(node.run_id for node in nodes.values())):
            wanted = set(parents)
        else:  # so that a long trace is not read whole for each batch
            wanted = _connected(trace.sent.keys(), parents)
        rows = spans.with_ids(tx, trace.id, list(wanted & _unowned(outline)))
        trace.rows = {int(row.span_id, 16): row for row in rows}
        trace.nodes = nodes | {i: stored_spans.node_of(row, key) for i, row in trace.rows.items()}
    run_ids = [node.run_id for trace in traces for node in trace.nodes.values() if node.run_id]
    return {row.id: row for row in run_table.with_ids(tx, run_ids)}


def _connected(start: Iterable[str], parents: Mapping[str, str | None]) -> set[str]:
    """The spans that can be reached from these, through parents that have come."""
    neighbours = defaultdict(list)
    for span_id, parent_id in parents.items():
        if parent_id and parent_id in parents:
            neighbours[span_id].append(parent_id)
            neighbours[parent_id].append(span_id)
    found, waiting = set(), list(start)
    while waiting:
        if (span_id := waiting.pop()) not in found:
            found.add(span_id)
            waiting += neighbours[span_id]
    return found
