"""The records of a run's governance."""

from datetime import datetime
from typing import Any

from pydantic import Field

from wakeline.schema.enums import ApprovalStatus
from wakeline.schema.record import Record


class Decision(Record):
    """A person's answer to an `ApprovalRequest`. An approver may return one.

    `by` says who decided and `note` why. `arguments` has the values that they corrected, if any.
    """

    approved: bool
    by: str | None = None
    note: str | None = None
    decided_at: datetime | None = None
    arguments: dict[str, Any] | None = None

    def __init__(
        self, approved: bool, by: str | None = None, note: str | None = None, **rest: Any
    ) -> None:
        super().__init__(**{"approved": approved, "by": by, "note": note, **rest})


class ApprovalRequest(Record):
    """`run_id` is the outermost run, the one to continue. `agent` is the one that asked.

    `correctable` names the arguments that `approve` can change. `parameters` is their JSON schema.
    `captured` has the variables that the tool's function takes from the functions around it.
    """

    id: str
    run_id: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    status: ApprovalStatus
    requested_at: datetime
    expires_at: datetime
    decision: Decision | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    correctable: list[str] = Field(default_factory=list)
    parameters: dict[str, Any] = Field(default_factory=dict)
    captured: dict[str, Any] = Field(default_factory=dict)


class Checkpoint(Record):
    """The `state` that a run last gave to `checkpoint()`, as JSON data."""

    run_id: str
    name: str | None
    state: Any
    created_at: datetime


class Escalation(Record):
    """A run was flagged for a person's attention.

    `source` is `agent`, `budget`, `approval`, `continuation`, `gate` or `risk`.
    """

    run_id: str
    agent: str
    source: str
    reason: str
    created_at: datetime


class Commit(Record):
    """The completion of a workflow. It is `automatic` unless someone called `commit`."""

    run_id: str
    agent: str
    summary: str
    automatic: bool
    created_at: datetime
