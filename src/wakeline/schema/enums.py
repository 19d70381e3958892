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
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    BLOCKED = "blocked"
    PAUSED = "paused"
    PENDING_COMMIT = "pending_commit"
    ABORTED = "aborted"


CONTINUABLE = frozenset({RunStatus.BLOCKED, RunStatus.PAUSED, RunStatus.FAILED})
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
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    STOPPED = "stopped"  # by a gate, or by a framework's own pause


COMPLETED, FAILED = ExecutionStatus.COMPLETED, ExecutionStatus.FAILED


class ApprovalStatus(Word):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    WAIVED = "waived"  # the agent had earned enough trust


class Action(Word):
    WRITE = "write"
    EDIT = "edit"
    DELETE = "delete"
    EXEC = "exec"
    CONFIG = "config"
    API = "api"


class Reversible(Word):
    YES = "yes"
    PARTIAL = "partial"
    NO = "no"


class ChangeRisk(Word):
    TRIVIAL = "trivial"
    REVERSIBLE = "reversible"
    CRITICAL = "critical"
    IRREVERSIBLE = "irreversible"


GRAVE_RISKS = frozenset({ChangeRisk.CRITICAL, ChangeRisk.IRREVERSIBLE})
