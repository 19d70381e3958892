"""Make runs and calls of one trace's ended spans, and pass them through the pipeline.

The result depends on which spans there are, never on the order in which they came.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, SpanKind

from wakeline.pipeline import conventions, publish, run_scores, span_reader
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.pipeline.steps import Pipeline
from wakeline.pipeline.traits import Meaning
from wakeline.schema import attributes as attr
from wakeline.schema.enums import RUN_KINDS, ExecutionStatus, Kind, RunStatus
from wakeline.schema.rows import RunRow
from wakeline.store import Store

_RUN_STATUS = {
    ExecutionStatus.FAILED: RunStatus.FAILED,
    ExecutionStatus.CANCELLED: RunStatus.ABORTED,
    ExecutionStatus.STOPPED: RunStatus.BLOCKED,
}
_ENDINGS = {
    Meaning.PAUSE: (RunStatus.BLOCKED, "interrupted"),
    Meaning.GUARDRAIL: (RunStatus.ABORTED, "guardrail_triggered"),
    Meaning.CANCELLATION: (RunStatus.ABORTED, "cancelled"),
}


@dataclass(slots=True)
class Node:
    """One ended span, and what it said."""

    span_id: int
    parent_id: int | None
    is_root: bool  # it has no parent in its process
    started_ns: int
    ended_ns: int
    read: CallRecord | None
    span: ReadableSpan | None  # until it has been passed on
    is_new: bool = True
    published: bool = False
    # Of a run's span
    run_id: str = ""
    ending: tuple[RunStatus, str | None] = (RunStatus.COMPLETED, None)
    owned: bool = False  # a process writes its row

    @property
    def is_summary(self) -> bool:
        return self.parent_id is not None and self.span_id == _summary_id(self.parent_id)


class Placed(NamedTuple):
    node: Node
    call: CallRecord | None  # None if the span stands for no call of its own
    run: LiveRun | None


def nodes_of(span: ReadableSpan, key: bytes) -> Iterator[Node]:
    """The span's node, and one for a model call if it is a run's span that states usage."""
    context, parent, attributes = span.context, span.parent, span.attributes or {}
    call = span_reader.record_of(span, key)
    parent_id = (parent and parent.span_id) or None
    is_root = parent is None or parent_id is None or parent.is_remote
    started, ended = span.start_time or 0, span.end_time or 0
    yield (node := Node(context.span_id, parent_id, is_root, started, ended, call, span))
    if call is None or call.kind not in RUN_KINDS:
        return
    stated = attr.KIND in attributes and conventions.text(attributes, attr.RUN_ID)
    node.run_id = stated or derived_run_id(context)
    status = span_reader.word_of(RunStatus, attributes, attr.RUN_STATUS)
    if status is RunStatus.RUNNING:  # no ended span is
        status = None
    node.ending = (
        status or _RUN_STATUS.get(call.status, RunStatus.COMPLETED),
        conventions.text(attributes, attr.REASON) or call.error_type,
    )
    if meaning := span_reader.meaning_of(span):
        node.ending = _ENDINGS.get(meaning, node.ending)
    if conventions.tokens_of(attributes):
        yield from nodes_of(_summary_span(span), key)


def derived_run_id(context: SpanContext) -> str:
    ids = context.trace_id.to_bytes(16) + context.span_id.to_bytes(8)
    return blake2b(ids, digest_size=16).hexdigest()


def _summary_id(span_id: int) -> int:
    return (span_id * 0x9E3779B97F4A7C15 + 0x632BE59BD9B4E019) % 2**64


def _summary_span(span: ReadableSpan) -> ReadableSpan:
    call, context = CallRecord(Kind.MODEL, ""), span.context
    span_reader.read_model(call, span.attributes or {})
    said = {
        **dict(zip(attr.TOKENS, call.tokens or (), strict=False)),
        attr.OPERATION: "chat",
        attr.PROVIDER: call.provider,
        attr.REQUEST_MODEL: call.name,
        attr.RESPONSE_MODEL: call.response_model,
    }
    own = SpanContext(context.trace_id, _summary_id(context.span_id), False, context.trace_flags)
    attributes = {name: value for name, value in said.items() if value is not None}
    return ReadableSpan(
        *("chat", own, context, span.resource, attributes),
        kind=SpanKind.CLIENT,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


class SpanTree:
    """`stored` has the rows of the runs that settled earlier, whose scores stay as they are.

    A span whose parent has not come is placed by its times. While the trace `is_open`, so that
    any run may be missing still, it joins only a run that is the whole trace.
    """

    def __init__(
        self,
        nodes: Mapping[int, Node],
        stored: Mapping[str, RunRow],
        store: Store | None,
        *,
        is_open: bool = False,
    ) -> None:
        self._is_open = is_open
        self._nodes, self._stored, self._store = nodes, stored, store
        self._placed: list[Placed] = []  # parents first
        self._inner: defaultdict[CallRecord, list[CallRecord]] = defaultdict(list)
        self.owned: set[str] = set()  # the runs that are a process's, and not ours to change

    def settle(self, pipeline: Pipeline) -> list[Placed]:
        """Returns the spans in the order in which their calls went through the pipeline."""
        self._place_all()
        for outer, inner in self._inner.items():
            _bill_inner(outer, inner)
        ordered, settled = self._by_end(), []
        for _, call, run in self._placed:
            if run and run.call is call and not run.scores.settled:
                run_scores.start(run)
                run.scores.history.read_wanted()
        for node, call, run in ordered:
            if call and node.is_summary and pipeline.bills.cover(call, call.ended_ns):
                if node.is_new:
                    continue
                call.billable = False
            if call and call.billable:
                pipeline.process(call, published=node.published or not node.is_new)
                if call.alarm and run and not node.is_new:  # it was stored before its run was
                    publish.escalation(run, "risk", call.alarm)
            settled.append(Placed(node, call if call and call.billable else None, run))
        for _, call, run in settled:
            if run and run.call is call and run.id not in self.owned:
                run.store = self._store
                run.save()
        return settled

    def _by_end(self) -> list[Placed]:
        """A run comes after all that is in it, also what ended later than the run did."""
        last: dict[LiveRun, int] = {}
        for node, _, run in self._placed:
            for each in run.lineage if run else ():
                last[each] = max(last.get(each, 0), node.ended_ns)

        def turn(placed: Placed) -> tuple[int, ...]:
            node, call, run = placed
            if run and (run.call is call or node.is_summary):
                return last[run], 1, -len(run.lineage), run.call is call, node.span_id
            return node.ended_ns, 0, -node.started_ns, 0, node.span_id

        return sorted(self._placed, key=turn)

    def _place_all(self) -> None:
        nodes = sorted(self._nodes.values(), key=lambda node: (node.started_ns, node.span_id))
        children: defaultdict[int | None, list[Node]] = defaultdict(list)
        for node in nodes:
            children[node.parent_id].append(node)
        left = set(self._nodes)

        def descend(top: Node, above: CallRecord | None) -> None:
            stack = [(top, above)]
            while stack:
                node, parent = stack.pop()
                if node.span_id in left:
                    left.remove(node.span_id)
                    call = self._place(node, parent)
                    stack += [(each, call or parent) for each in reversed(children[node.span_id])]

        tops = [node for node in nodes if node.parent_id not in self._nodes]
        for node in tops:
            if node.is_root:
                descend(node, None)
        runs = [
            run
            for node, call, run in self._placed
            if run and run.call is call and not (self._is_open and node.parent_id)
        ]
        # The rest have lost their parents, or have ids that form a cycle.
        for node in (*tops, *nodes):
            if node.span_id in left:
                descend(node, _around(node, runs))

    def _place(self, node: Node, parent: CallRecord | None) -> CallRecord | None:
        call = None if node.read is None or self._repeats(node, parent) else copy(node.read)
        if call:
            call.attributes = dict(call.attributes)
            call.parent, call.run = parent, parent.run if parent else None
            if parent:
                call.labels = span_reader.inherited(call.labels, parent.labels)
            if call.kind in RUN_KINDS:
                call.run = self._run_of(node, call)
            elif parent and _same_request(call, parent):
                self._inner[parent].append(call)
        owner = call or parent
        self._placed.append(Placed(node, call, owner.run if owner else None))
        return call

    def _repeats(self, node: Node, parent: CallRecord | None) -> bool:
        """Whether it is another instrumentor's view of the call that it is directly inside."""
        call = node.read
        if call is None or parent is None or call.source == attr.SCOPE:
            return False
        if call.kind is Kind.MODEL:
            return parent.source == attr.SCOPE and _same_request(call, parent)
        is_alike = call.kind is parent.kind and call.name == parent.name
        return is_alike and node.run_id not in self._stored

    def _run_of(self, node: Node, call: CallRecord) -> LiveRun:
        parent = call.run
        run = LiveRun(call, parent, None, None)
        taken = self._stored.get(node.run_id)
        if taken and node.is_new and not node.owned and taken.span_id != f"{node.span_id:016x}":
            node.run_id = derived_run_id(call.context)  # the id that it states is another run's
        run.id = node.run_id
        run.status, run.reason = node.ending
        if parent:
            run.ordinal = parent.children_by_name[run.agent]
            parent.children_by_name[run.agent] += 1
        run.revision = time.time_ns() // 1000 - 2**62  # the latest settling wins, and any process
        row = self._stored.get(run.id)
        if node.owned or (row and row.revision >= 0):
            self.owned.add(run.id)
        if row:
            run.status, run.reason = RunStatus(row.status), row.reason
            run.attempt, run.revision = row.attempt, max(run.revision, row.revision)
            run.scores.settle(json.loads(row.state)["scores"], row.risk)
        elif not node.owned:
            run.store = self._store
        return run


def _around(node: Node, runs: Iterable[LiveRun]) -> CallRecord | None:
    """The run for a span whose parent never came: the innermost that surely holds it."""
    holding = [
        run
        for run in runs
        if run.call.started_ns <= node.started_ns and node.ended_ns <= run.call.ended_ns
    ]
    innermost = max(holding, key=lambda run: len(run.lineage), default=None)
    for run in innermost.lineage if innermost else ():
        if all(run in other.lineage or other in run.lineage for other in holding):
            return run.call
    return None


def _same_request(inner: CallRecord, outer: CallRecord) -> bool:
    return inner.kind is Kind.MODEL and outer.kind is Kind.MODEL and outer.is_like(inner.operation)


def _bill_inner(outer: CallRecord, inner: list[CallRecord]) -> None:
    """The inner calls are nearer to the wire, so they are the bill."""
    outer.billable = False
    if outer.tokens and not any(call.tokens for call in inner):
        inner[-1].tokens = outer.tokens
