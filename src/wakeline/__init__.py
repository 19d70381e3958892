"""Tracing, cost, budgets, approvals and rollback for AI agents, on OpenTelemetry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wakeline.bootstrap.setup import flush, instrument, shutdown
from wakeline.events.subscribe import on, on_any, on_finish
from wakeline.oversight.checkpoints import checkpoint
from wakeline.oversight.commits import commit, list_commits
from wakeline.oversight.decisions import approve, deny
from wakeline.oversight.escalations import escalate
from wakeline.oversight.supervision import abort, pause, resume
from wakeline.runs.handle import Run, current_run
from wakeline.schema.enums import Action, ApprovalStatus, ChangeRisk, Reversible, RunStatus
from wakeline.schema.errors import (
    ApprovalDenied,
    ApprovalNotFound,
    ApprovalRequired,
    BudgetExceeded,
    ConfigurationError,
    InvalidTransition,
    RunAborted,
    RunNotFound,
    RunPaused,
    RunStopped,
    StoreError,
    WakelineError,
)
from wakeline.schema.limits import Approval, Budget, Expect
from wakeline.schema.logs import Log
from wakeline.schema.version import __version__
from wakeline.tracing.decorators import agent, guardrail, handoff, model, phase, tool, workflow
from wakeline.tracing.labelling import context
from wakeline.tracing.policies import configure_tool

if TYPE_CHECKING:
    from wakeline.events.event import Event
    from wakeline.events.measures import measure
    from wakeline.insights.reading import get_trace, inspect, list_runs
    from wakeline.insights.trace import Trace
    from wakeline.schema.oversight import ApprovalRequest, Decision
    from wakeline.schema.scores import Risk, Trust
    from wakeline.tracing.stream import Stream, stream

# These need pydantic or more, so they are imported on first use.
_LAZY = {
    "events.event": ["Event"],
    "events.measures": ["measure"],
    "insights.reading": ["get_trace", "inspect", "list_runs"],
    "insights.trace": ["Trace"],
    "schema.oversight": ["ApprovalRequest", "Decision"],
    "schema.scores": ["Risk", "Trust"],
    "tracing.stream": ["Stream", "stream"],
}

__all__ = [
    "Action",
    "Approval",
    "ApprovalDenied",
    "ApprovalNotFound",
    "ApprovalRequest",
    "ApprovalRequired",
    "ApprovalStatus",
    "Budget",
    "BudgetExceeded",
    "ChangeRisk",
    "ConfigurationError",
    "Decision",
    "Event",
    "Expect",
    "InvalidTransition",
    "Log",
    "Reversible",
    "Risk",
    "Run",
    "RunAborted",
    "RunNotFound",
    "RunPaused",
    "RunStatus",
    "RunStopped",
    "StoreError",
    "Stream",
    "Trace",
    "Trust",
    "WakelineError",
    "__version__",
    "abort",
    "agent",
    "approve",
    "checkpoint",
    "commit",
    "configure_tool",
    "context",
    "current_run",
    "deny",
    "escalate",
    "flush",
    "get_trace",
    "guardrail",
    "handoff",
    "inspect",
    "instrument",
    "list_commits",
    "list_runs",
    "measure",
    "model",
    "on",
    "on_any",
    "on_finish",
    "pause",
    "phase",
    "resume",
    "shutdown",
    "stream",
    "tool",
    "workflow",
]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                globals()[name] = getattr(import_module(f"wakeline.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'wakeline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
