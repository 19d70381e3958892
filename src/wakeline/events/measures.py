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


class _Sum:
    def __init__(self) -> None:
        self.known: Any = None
        self.has_gap = False

    def add(self, figure: float | None) -> None:
        if figure is None:
            self.has_gap = True
        else:
            self.known = (self.known or 0) + figure

    @property
    def total(self) -> Any:
        return 0 if self.known is None and not self.has_gap else self.known


def measure(events: Iterable[Event | Mapping[str, Any]]) -> Measures:
    """Add up events, or the parsed lines of `wakeline run --events-jsonl`."""
    counts: Counter[str] = Counter()
    runs: dict[str, Mapping[str, Any]] = {}
    inputs, outputs, cost = _Sum(), _Sum(), _Sum()
    for given in events:
        event = given if isinstance(given, Event) else Event.model_validate(given)
        kind, data = event.kind, event.data
        counts[kind] += 1
        if kind in _RUN and event.run_id:
            runs[event.run_id] = data
        elif kind in _MODEL:
            counts["models"] += 1
            inputs.add(data["input_tokens"])
            outputs.add(data["output_tokens"])
            cost.add(data["cost"])
        elif kind in _TOOL:
            counts["tools"] += 1
        elif kind == "approval.decided":
            counts[data["status"]] += 1
    tokens = [each.total for each in (inputs, outputs) if each.total is not None]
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
        input_tokens=inputs.total,
        output_tokens=outputs.total,
        total_tokens=sum(tokens) if tokens else None,
        cost=cost.total,
        cost_is_partial=cost.has_gap,
        seconds=sum(run["seconds"] for run in runs.values() if run["parent_run_id"] not in runs),
    )
