"""The kinds of event, and the data that each one carries.

Every field is always present, and `None` where it is not known.
"""

from typing import Literal, get_args

from typing_extensions import ReadOnly, TypedDict


class RunData(TypedDict):
    """The totals are those so far, over all attempts, with the run's children included."""

    kind: ReadOnly[str]  # agent or workflow
    status: ReadOnly[str]
    reason: ReadOnly[str | None]
    parent_run_id: ReadOnly[str | None]
    attempt: ReadOnly[int]
    seconds: ReadOnly[float]
    model_calls: ReadOnly[int]
    tool_calls: ReadOnly[int]
    input_tokens: ReadOnly[int | None]
    output_tokens: ReadOnly[int | None]
    cost: ReadOnly[float | None]
    cost_is_partial: ReadOnly[bool]


class Ended(TypedDict):
    status: ReadOnly[str]
    seconds: ReadOnly[float]
    error_type: ReadOnly[str | None]


class ModelData(Ended):
    model: ReadOnly[str]
    provider: ReadOnly[str | None]
    operation: ReadOnly[str]
    input_tokens: ReadOnly[int | None]
    output_tokens: ReadOnly[int | None]
    cache_read_tokens: ReadOnly[int | None]
    cache_write_tokens: ReadOnly[int | None]
    reasoning_tokens: ReadOnly[int | None]
    cost: ReadOnly[float | None]
    cost_is_partial: ReadOnly[bool]
    first_chunk_seconds: ReadOnly[float | None]
    retries: ReadOnly[int]


class RetryData(TypedDict):
    attempt: ReadOnly[int]
    reason: ReadOnly[str | None]


class TextData(TypedDict):
    text: ReadOnly[str]


class ToolStartData(TypedDict):
    tool: ReadOnly[str]
    call_id: ReadOnly[str | None]


class ToolData(ToolStartData, Ended):
    error_expected: ReadOnly[bool]
    replayed: ReadOnly[bool]


class GuardrailData(TypedDict):
    guardrail: ReadOnly[str]
    reason: ReadOnly[str | None]


class HandoffStartData(TypedDict):
    to: ReadOnly[str]
    reason: ReadOnly[str | None]


class HandoffData(HandoffStartData, Ended):
    pass


class ApprovalRequestData(TypedDict):
    approval_id: ReadOnly[str]
    tool: ReadOnly[str]
    reason: ReadOnly[str | None]


class ApprovalDecisionData(TypedDict):
    approval_id: ReadOnly[str]
    tool: ReadOnly[str]
    status: ReadOnly[str]
    by: ReadOnly[str | None]
    waited_seconds: ReadOnly[float | None]


class EscalationData(TypedDict):
    source: ReadOnly[str]
    reason: ReadOnly[str]


class BudgetData(TypedDict):
    limit: ReadOnly[str]
    allowed: ReadOnly[float]
    used: ReadOnly[float]


class LimitData(BudgetData):
    name: ReadOnly[str]
    key: ReadOnly[str | None]
    resets_at: ReadOnly[str]  # in ISO 8601


class ChangeData(TypedDict):
    """A ledger entry, without its states."""

    number: ReadOnly[int | None]
    action: ReadOnly[str]
    target: ReadOnly[str]
    reversible: ReadOnly[str]
    risk: ReadOnly[str | None]
    description: ReadOnly[str | None]
    status: ReadOnly[int | str | None]
    cost: ReadOnly[float | None]
    concurrent: ReadOnly[bool]


class ImminentChangeData(TypedDict):
    """A critical or irreversible tool is about to run."""

    tool: ReadOnly[str]
    risk: ReadOnly[str]
    action: ReadOnly[str | None]


class CheckpointData(TypedDict):
    name: ReadOnly[str | None]
    bytes: ReadOnly[int]


class SignalData(TypedDict):
    signal: ReadOnly[str]


class StepStartData(TypedDict):
    """A step is a phase or a model turn, and an action is a tool call."""

    kind: ReadOnly[str]
    name: ReadOnly[str]


class StepData(StepStartData, Ended):
    pass


class CommitData(TypedDict):
    pass


RunKind = Literal[
    "run.started",
    "run.completed",
    "run.failed",
    "run.blocked",
    "run.paused",
    "run.resumed",
    "run.aborted",
    "run.pending_commit",
]
# A call that was cancelled, or stopped by a gate or a framework's pause, has not failed.
ModelKind = Literal["model.completed", "model.failed", "model.stopped"]
ToolKind = Literal["tool.completed", "tool.failed", "tool.stopped"]
LimitKind = Literal["limit.warning", "limit.spent"]
StepStartKind = Literal["step.started", "action.started"]
StepKind = Literal["step.ended", "action.ended"]
CommitKind = Literal["commit.attempted", "commit.done", "commit.auto"]


def _each(kinds: object, data: type) -> dict[str, type]:
    return dict.fromkeys(get_args(kinds), data)


TEXT_DELTA = "text.delta"

# These fire only under `diagnostics=["engine"]`.
ENGINE_KINDS = {
    **_each(StepStartKind, StepStartData),
    **_each(StepKind, StepData),
    **_each(CommitKind, CommitData),
}

# A new kind also needs its overload of `on`, in events/subscribe.py, and its row in the docs.
KINDS: dict[str, type] = {
    **_each(RunKind, RunData),
    "run.signalled": SignalData,
    **_each(ModelKind, ModelData),
    "model.retry": RetryData,
    "tool.started": ToolStartData,
    **_each(ToolKind, ToolData),
    "guardrail.triggered": GuardrailData,
    "handoff.started": HandoffStartData,
    "handoff.completed": HandoffData,
    "approval.requested": ApprovalRequestData,
    "approval.decided": ApprovalDecisionData,
    "escalation.raised": EscalationData,
    "budget.exceeded": BudgetData,
    **_each(LimitKind, LimitData),
    "change.imminent": ImminentChangeData,
    "change.recorded": ChangeData,
    "checkpoint.saved": CheckpointData,
    TEXT_DELTA: TextData,
    **ENGINE_KINDS,
}
CONTENT_FREE_KINDS = tuple(kind for kind in KINDS if kind != TEXT_DELTA)
