"""The records of what happened: runs, their executions, and all that governs them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field, computed_field

from wakeline.schema.changes import Change
from wakeline.schema.enums import ApprovalStatus, ExecutionStatus, Kind, RunStatus
from wakeline.schema.limits import Budget
from wakeline.schema.oversight import ApprovalRequest, Checkpoint, Commit, Escalation
from wakeline.schema.record import Drawn, Record
from wakeline.schema.scores import Risk, Trust


class Usage(Record):
    """Tokens, `None` where unknown. `input` includes the cache counts, `output` the reasoning."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    is_partial: bool = False
    """A total that leaves out a call of unknown usage."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total(self) -> int | None:
        """Input and output together. `None` if neither is known."""
        if self.input is None and self.output is None:
            return None
        return (self.input or 0) + (self.output or 0)


class RunRecord(Record):
    """One run of an agent or a workflow. Its totals cover all its attempts and its children.

    `cost` is in US dollars, and `None` if unknown. With `cost_is_partial`, it leaves out a call.
    """

    id: str
    parent_id: str | None
    kind: Kind
    agent: str
    status: RunStatus
    reason: str | None
    case: str | None
    version: str | None
    conversation_id: str | None
    user_id: str | None
    trace_id: str | None
    """Of the latest attempt."""
    attempts: int
    started_at: datetime
    ended_at: datetime | None
    seconds: float
    """Time at work, without the time spent paused or waiting for a person."""
    usage: Usage
    cost: float | None
    cost_is_partial: bool
    model_calls: int
    tool_calls: int
    budget: Budget | None
    risk: Risk
    trust: Trust
    labels: dict[str, str] = Field(default_factory=dict)
    outcome: Literal["pass", "fail"] | None = None


class SpanEventRecord(Record):
    """Something that happened during a span. Its kind and data are those of the bus's event."""

    kind: str
    timestamp: datetime
    data: dict[str, Any]


class SpanRecord(Record):
    """One execution or, in a trace, also one attempt of a run or a span of the host's."""

    id: str
    parent_id: str | None
    trace_id: str
    run_id: str | None
    kind: Kind | None
    name: str
    status: ExecutionStatus
    started_at: datetime
    ended_at: datetime | None
    seconds: float | None
    usage: Usage
    cost: float | None
    error_type: str | None
    replayed: bool
    events: tuple[SpanEventRecord, ...]
    attributes: dict[str, Any]
    depth: int
    """How many of the trace's spans enclose it."""


class TraceRecord(Record, Drawn):
    """The data of a `Trace`. Outside any run, `run_id`, `agent` and `run` are `None`."""

    run_id: str | None
    agent: str | None
    status: RunStatus
    started_at: datetime
    seconds: float
    usage: Usage
    cost: float | None
    cost_is_partial: bool
    output: Any
    """What the run returned, if content was captured."""
    trace_ids: list[str]
    run: RunRecord | None
    descendants: list[RunRecord]
    spans: list[SpanRecord]
    """In the order of the tree: each parent, then its children by their start."""


class Message(Record):
    """One turn of a conversation, with the model call at which it first appears."""

    role: str
    text: str
    run_id: str | None
    step: int | None


class RecordedOutcome(Record):
    """What a test or a person found out later."""

    passed: bool
    note: str | None


class Inspection(Record):
    """A run's whole state. The lists include its descendants' entries, oldest first."""

    run: RunRecord
    children: list[RunRecord]
    executions: list[SpanRecord]
    latest_checkpoint: Checkpoint | None
    escalations: list[Escalation]
    approvals: list[ApprovalRequest]
    commits: list[Commit]
    changes: list[Change]
    outcome: RecordedOutcome | None
    scores: dict[str, float] = Field(default_factory=dict)
    score_notes: dict[str, str] = Field(default_factory=dict)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pending_approvals(self) -> list[ApprovalRequest]:
        """The requests that still wait for a decision."""
        return [asked for asked in self.approvals if asked.status is ApprovalStatus.PENDING]
