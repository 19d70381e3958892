"""Count what a list of events says. It needs pydantic, so it is imported on first use."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from wakeline.events.event import Event
from wakeline.schema.events import ModelKind, RunKind, ToolKind
from wakeline.schema.record import Record

_RUN, _MODEL, _TOOL = (frozenset(get_args(kinds)) for kinds in (RunKind, ModelKind, ToolKind))


class Measures(Record):
    """Tokens and cost are `None` if calls were made and none of them reported any.

    `seconds` is the time at work of the outermost runs, which includes their children's.
    """

    runs: int
    failed_runs: int
    model_calls: int
    model_failures: int
    retries: int
    tool_calls: int
    tool_failures: int
    guardrails_triggered: int
    handoffs: int
    approvals: int
    approvals_granted: int
    approvals_denied: int
    escalations: int
    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None
    cost: float | None
    cost_is_partial: bool
    seconds: float


class _Usage:
    """Adds up as a run does, so that the two agree on what is unknown."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}
        self.unmetered = self.unpriced = False

    def add(self, call: Mapping[str, Any]) -> None:
        last = "input_tokens" if call["operation"] == "embeddings" else "output_tokens"
        self.unmetered |= call[last] is None
        self.unpriced |= call[last] is None or call["cost"] is None
        self.unpriced |= bool(call.get("cost_is_partial"))
        for name in ("input_tokens", "output_tokens", "cost"):
            if call[name] is not None:
                self.sums[name] = self.sums.get(name, 0) + call[name]

    def fields(self) -> dict[str, Any]:
        nothing = None if self.unmetered else 0
        tokens = {name: self.sums.get(name, nothing) for name in ("input_tokens", "output_tokens")}
        known = [count for count in tokens.values() if count is not None]
        return {
            **tokens,
            "total_tokens": sum(known) if known else None,
            "cost": self.sums.get("cost", None if self.unpriced else 0),
            "cost_is_partial": self.unpriced,
        }


def _was_refused(call: Mapping[str, Any]) -> bool:
    """A request that failed before any reply used nothing, so its usage is not unknown."""
    signs = ("input_tokens", "output_tokens", "first_chunk_seconds")
    return call["status"] == "failed" and all(call[sign] is None for sign in signs)


def measure(events: Iterable[Event | Mapping[str, Any]]) -> Measures:
    """Add up events, or the parsed lines of `wakeline run --events-jsonl`."""
    counts: Counter[str] = Counter()
    runs: dict[str, Mapping[str, Any]] = {}
    usage = _Usage()
    for given in events:
        event = given if isinstance(given, Event) else Event.model_validate(given)
        kind, data = event.kind, event.data
        counts[kind] += 1
        if kind in _RUN and event.run_id:
            runs[event.run_id] = data
        elif kind in _MODEL:
            counts["models"] += 1
            if not _was_refused(data):
                usage.add(data)
        elif kind in _TOOL:
            counts["tools"] += not data["replayed"]
        elif kind == "approval.decided":
            counts[data["status"]] += 1
    return Measures(
        runs=len(runs),
        failed_runs=sum(run["status"] == "failed" for run in runs.values()),
        model_calls=counts["models"],
        model_failures=counts["model.failed"],
        retries=counts["model.retry"],
        tool_calls=counts["tools"],
        tool_failures=counts["tool.failed"],
        guardrails_triggered=counts["guardrail.triggered"],
        handoffs=counts["handoff.started"],
        approvals=counts["approval.requested"],
        approvals_granted=counts["approved"],
        approvals_denied=counts["denied"] + counts["expired"],
        escalations=counts["escalation.raised"],
        **usage.fields(),
        seconds=sum(run["seconds"] for run in runs.values() if run["parent_run_id"] not in runs),
    )
