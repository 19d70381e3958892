"""Record metrics for each call, run and occurrence, whatever the sampler says."""

import threading
import time
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from opentelemetry.trace import SpanContext

from wakeline._runtime.faults import report, unmeasured_drops
from wakeline._runtime.forks import ForkAware
from wakeline.pipeline import observers
from wakeline.pipeline.instruments import Instruments, Labelled, Values
from wakeline.pipeline.records import CallRecord, Labels, LiveRun
from wakeline.pricing.totals import Gap
from wakeline.schema import metrics as m
from wakeline.schema.enums import FAILED, HANDOFF, MODEL, TOOL, ExecutionStatus, Kind, RunStatus
from wakeline.schema.errors import StoreError
from wakeline.schema.levels import RiskLevel
from wakeline.schema.rows import Tokens
from wakeline.store import active, approvals
from wakeline.store.engine import Mode

# A store that is down must not hold back the other metrics.
STORE_WAIT = 0.25
# Calls are added up this many at a time, or at a collection. One alone takes three times as long.
BATCH = 64
_STOPPED = ExecutionStatus.STOPPED


class _Ended(NamedTuple):
    """What metrics need of a `CallRecord`. The call itself would keep its request alive."""

    kind: Kind
    name: str
    agent: str | None
    labels: Labels
    context: SpanContext
    started_ns: int
    ended_ns: int
    status: ExecutionStatus
    error_type: str | None
    error_expected: bool
    replayed: bool
    triggered: bool
    operation: str
    provider: str | None
    tokens: Tokens | None
    cost: float | None
    gap: Gap | None
    first_chunk_seconds: float | None
    retries: int


_read_call = attrgetter(*_Ended._fields)


class Recorder(ForkAware):
    """Records between `start` and `stop`. It calls `recorded` whenever there is more to export."""

    def __init__(self) -> None:
        self.instruments = Instruments(self._refresh)
        self.recorded: Callable[[], None] = lambda: None
        super().__init__()

    def start_afresh(self) -> None:
        self._ended: deque[tuple[Any, ...]] = deque()
        self._tallying = threading.RLock()

    def start(self) -> None:
        observers.executions.append(self._execution)
        observers.runs.append(self._run)
        observers.occurrences.append(self._occurrence)

    def stop(self) -> None:
        observers.executions.remove(self._execution)
        observers.runs.remove(self._run)
        observers.occurrences.remove(self._occurrence)
        self.instruments.worker.stop()

    def _execution(self, call: CallRecord) -> None:
        self._ended.append(_read_call(call))
        # The SDK stamps an exemplar with the time at which it gets the value.
        if len(self._ended) >= BATCH or not self.instruments.direct:
            self._tally()
        self.recorded()

    def _tally(self) -> None:
        with self._tallying:
            while self._ended:
                try:
                    self._add(_Ended._make(self._ended.popleft()))
                except Exception as error:
                    report("measuring a call", error)

    def _add(self, call: _Ended) -> None:
        to, agent, kind = self.instruments.labelled(call.labels.custom), call.agent, call.kind
        seconds, source = (call.ended_ns - call.started_ns) / 1e9, (call.context, call.ended_ns)
        failed = call.status is FAILED and not call.error_expected
        error = (call.error_type or m.OTHER) if failed else None
        to.add(m.EXECUTIONS, (agent, kind, call.status))
        if kind is MODEL:
            labels = (agent, call.operation, call.provider, call.name)
            if call.status is not _STOPPED:
                to.record(m.MODEL_DURATION, (*labels, error), seconds, source)
            if call.first_chunk_seconds is not None:
                to.record(m.FIRST_CHUNK, labels, call.first_chunk_seconds, source)
            _add_usage(to, labels, call)
        elif kind is HANDOFF:
            to.add(m.HANDOFFS, (agent, call.name))
        elif call.status is _STOPPED or call.replayed:
            pass  # it did not run
        elif kind is TOOL:
            to.record(m.TOOL_DURATION, (agent, call.name, error), seconds, source)
        elif kind is Kind.GUARDRAIL:
            verdict = "triggered" if call.triggered else "passed"
            to.add(m.GUARDRAIL_CHECKS, (agent, call.name, verdict))

    def _run(self, run: LiveRun) -> None:
        to, agent, call = self.instruments.labelled(run.labels.custom), run.agent, run.call
        risk, trust = run.scores.risk, run.scores.trust.score
        to.add(m.RUNS, (agent, run.kind, run.status, RiskLevel.of(risk)))
        to.add(m.RISK, (agent,), risk)
        self.instruments.set(m.TRUST, (agent,), trust)
        self.instruments.set(m.TRUST_READ_AT, (agent,), time.time())
        error = (call.error_type or m.OTHER) if run.status is RunStatus.FAILED else None
        source = call.context, call.ended_ns
        if run.kind is Kind.WORKFLOW:
            to.record(m.WORKFLOW_DURATION, (agent, agent, error), call.seconds, source)
        else:
            to.record(m.AGENT_DURATION, (agent, error), call.seconds, source)
        self.recorded()

    def _occurrence(self, call: CallRecord | None, kind: str, data: dict[str, Any]) -> None:
        to = self.instruments.labelled(call.labels.custom if call else data.get("labels") or {})
        agent = call.agent if call else data.get("agent")
        match kind:
            case "approval.requested":
                to.add(m.APPROVALS, (agent, data["tool"], "requested"))
            case "approval.decided":
                to.add(m.APPROVALS, (agent, data["tool"], data["status"]))
                if data["status"] in ("approved", "denied") and data["waited_seconds"] is not None:
                    to.record(m.APPROVAL_WAIT, (agent, data["tool"]), data["waited_seconds"])
            case "budget.exceeded":
                to.add(m.BUDGETS_EXCEEDED, (agent, data["limit"]))
            case "escalation.raised":
                to.add(m.ESCALATIONS, (agent, data["source"]))
            case "run.signalled":
                to.add(m.SIGNALS, (agent, data["signal"]))
            case "checkpoint.saved":
                to.add(m.CHECKPOINTS, (agent,))
            case "commit.done":
                to.add(m.COMMITS, (agent,))
            case "score.recorded":
                to.add(m.SCORES, (agent, data["name"]))
                to.add(m.SCORE_SUM, (agent, data["name"]), data["value"])
            case "change.recorded":
                to.add(m.CHANGES, (agent, data["action"], data["risk"] or "unrated"))
        self.recorded()

    def _refresh(self, to: Instruments) -> None:
        self._tally()
        _read_drops(to)
        _read_pending_approvals(to)


def _add_usage(to: Instruments | Labelled, labels: Values, call: _Ended) -> None:
    if call.retries:
        to.add(m.RETRIES, labels, call.retries)
    if call.cost is not None:
        to.add(m.COST, labels, call.cost)
    if call.gap:
        to.add(m.UNPRICED, (*labels, call.gap))
    if (tokens := call.tokens) is None:
        return
    if tokens.input is not None:
        to.record(m.TOKENS, (*labels, "input"), tokens.input)
    if tokens.output is not None:
        to.record(m.TOKENS, (*labels, "output"), tokens.output)
    for subset in ("cache_read", "cache_write", "reasoning"):
        if count := getattr(tokens, subset):
            to.add(m.TOKEN_SUBSETS, (*labels, subset), count)


def _read_drops(to: Instruments) -> None:
    for what in list(unmeasured_drops):
        if count := unmeasured_drops.pop(what, 0):
            to.add(m.DROPPED, (what,), count)


def _read_pending_approvals(to: Instruments) -> None:
    """From the store, as the process that decides is seldom the one that asked."""
    if (store := active.in_use()) is None:
        return
    try:
        with store.engine.begin(Mode.READ, STORE_WAIT) as tx:
            pending = approvals.pending(tx)
    except StoreError:
        return  # the last reading stands, and its time says how old it is
    counts: dict[Values, float] = {}
    oldest: dict[Values, float] = {}
    for request in pending:
        agent = (request.agent,)
        counts[agent] = counts.get(agent, 0) + 1
        oldest.setdefault(agent, request.requested_ns / 1e9)
    to.set_all(m.PENDING, counts)
    to.set_all(m.PENDING_SINCE, oldest)
    to.set(m.PENDING_READ_AT, (), time.time())
