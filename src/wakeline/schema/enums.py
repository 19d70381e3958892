"""The closed sets of words that wakeline stores and shows."""

from enum import StrEnum
from typing import Self


class Word(StrEnum):
    """Accepts a value as people type it, and lists the valid ones when it is wrong."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        typed = str(value).strip().lower().replace("-", "_").replace(" ", "_")
        for member in cls:
            if member.value == typed:
                return member
        raise ValueError(f"{value!r} is not a valid {cls.__name__}: use one of {', '.join(cls)}")


class RunStatus(Word):
    """Where a run stands.

    A `blocked` run waits for an approval or a framework's interrupt, and a `pending_commit` one for
    `commit`. A blocked, paused or failed run can be continued. `completed` and `aborted` are final.
    """

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    BLOCKED = "blocked"
    PAUSED = "paused"
    PENDING_COMMIT = "pending_commit"
    ABORTED = "aborted"


CONTINUABLE = frozenset({RunStatus.BLOCKED, RunStatus.PAUSED, RunStatus.FAILED})
PARKED = frozenset({RunStatus.BLOCKED, RunStatus.PAUSED})
DONE = frozenset({RunStatus.COMPLETED, RunStatus.PENDING_COMMIT})
FINISHED = frozenset({RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.ABORTED})


class Kind(Word):
    """What a span stands for. An agent or a workflow is a run; the rest are executions."""

    AGENT = "agent"
    WORKFLOW = "workflow"
    PHASE = "phase"
    MODEL = "model"
    TOOL = "tool"
    GUARDRAIL = "guardrail"
    HANDOFF = "handoff"
    RETRIEVAL = "retrieval"


RUN_KINDS = frozenset({Kind.AGENT, Kind.WORKFLOW})
# For the code that every call passes: Python 3.11 is slow to find an enum's member on its class.
MODEL, TOOL, HANDOFF = Kind.MODEL, Kind.TOOL, Kind.HANDOFF


class ExecutionStatus(Word):
    """How a call, or another step of a run, stands or ended."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    STOPPED = "stopped"  # by a gate, or by a framework's own pause


COMPLETED, FAILED = ExecutionStatus.COMPLETED, ExecutionStatus.FAILED


class ApprovalStatus(Word):
    """Where a request stands. It is `waived` if the agent had earned enough trust not to ask."""

    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    WAIVED = "waived"  # the agent had earned enough trust


class Action(Word):
    """The kind of a change in the ledger."""

    WRITE = "write"
    EDIT = "edit"
    DELETE = "delete"
    EXEC = "exec"
    CONFIG = "config"
    API = "api"


class Reversible(Word):
    """Whether a change can be undone."""

    YES = "yes"
    PARTIAL = "partial"
    NO = "no"


class ChangeRisk(Word):
    """How much harm a change can do. A critical or irreversible tool sends `change.imminent`."""

    TRIVIAL = "trivial"
    REVERSIBLE = "reversible"
    CRITICAL = "critical"
    IRREVERSIBLE = "irreversible"


GRAVE_RISKS = frozenset({ChangeRisk.CRITICAL, ChangeRisk.IRREVERSIBLE})
