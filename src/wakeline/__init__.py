"""Tracing, cost, budgets, approvals and rollback for AI agents, on OpenTelemetry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wakeline.api.decorators import (
    agent,
    guardrail,
    handoff,
    model,
    phase,
    retrieval,
    tool,
    workflow,
)
from wakeline.api.run_handle import Run, current_run
from wakeline.calls.policies import configure_tool
from wakeline.events.subscribe import on, on_any
from wakeline.integrations import known_libraries as _known_libraries  # noqa: F401 - adds traits
from wakeline.pipeline.kept_traces import on_finish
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
from wakeline.schema.levels import RiskLevel
from wakeline.schema.limits import Approval, Budget, Expect
from wakeline.schema.version import __version__
from wakeline.setup.instrument import flush, instrument, shutdown

if TYPE_CHECKING:
    from wakeline import aio
    from wakeline.api.fleet_verbs import (
        disable,
        enable,
        list_disabled,
        list_limits,
        remove_limit,
        set_limit,
    )
    from wakeline.api.labelling import context
    from wakeline.api.ledger_verbs import record_change, rollback
    from wakeline.api.span_processor import SpanProcessor
    from wakeline.api.stream import Stream, stream
    from wakeline.events.event import Event
    from wakeline.events.measures import measure
    from wakeline.gates.approval_decisions import approve, deny, list_approvals
    from wakeline.gates.checkpoints import checkpoint
    from wakeline.gates.continuations import on_decided
    from wakeline.gates.outcomes import record_outcome, score
    from wakeline.gates.supervision import abort, commit, escalate, list_commits, pause, resume
    from wakeline.gates.webhooks import Webhook
    from wakeline.ledger.preflight import preflight
    from wakeline.reports.comparison import compare
    from wakeline.reports.costs import costs
    from wakeline.reports.failures import failures
    from wakeline.reports.reading import get_trace, inspect
    from wakeline.reports.run_diff import diff
    from wakeline.reports.search import list_runs
    from wakeline.reports.statistics import agent_stats, top_agents, workflow_stats
    from wakeline.reports.trace import Trace
    from wakeline.schema.changes import Change, Checklist, Rollback, Watch
    from wakeline.schema.fleet import Limit, Switch
    from wakeline.schema.logs import Log
    from wakeline.schema.oversight import ApprovalRequest, Decision
    from wakeline.schema.scores import Risk, Trust
    from wakeline.schema.stats import AgentStats, Comparison, Verdict, WorkflowStats
    from wakeline.setup.cleanup import cleanup
    from wakeline.setup.forgetting import forget

# These need pydantic, or few programs need them, so they are imported on first use.
_LAZY = {
    "api.fleet_verbs": [
        "disable",
        "enable",
        "list_disabled",
        "list_limits",
        "remove_limit",
        "set_limit",
    ],
    "api.labelling": ["context"],
    "gates.approval_decisions": ["approve", "deny", "list_approvals"],
    "gates.supervision": ["abort", "commit", "escalate", "list_commits", "pause", "resume"],
    "schema.fleet": ["Limit", "Switch"],
    "schema.logs": ["Log"],
    "api.span_processor": ["SpanProcessor"],
    "setup.cleanup": ["cleanup"],
    "setup.forgetting": ["forget"],
    "events.event": ["Event"],
    "events.measures": ["measure"],
    "api.ledger_verbs": ["record_change", "rollback"],
    "gates.checkpoints": ["checkpoint"],
    "gates.outcomes": ["record_outcome", "score"],
    "gates.continuations": ["on_decided"],
    "gates.webhooks": ["Webhook"],
    "reports.comparison": ["compare"],
    "reports.costs": ["costs"],
    "reports.failures": ["failures"],
    "reports.reading": ["get_trace", "inspect"],
    "reports.run_diff": ["diff"],
    "reports.search": ["list_runs"],
    "reports.statistics": ["agent_stats", "top_agents", "workflow_stats"],
    "reports.trace": ["Trace"],
    "ledger.preflight": ["preflight"],
    "schema.changes": ["Change", "Checklist", "Rollback", "Watch"],
    "schema.oversight": ["ApprovalRequest", "Decision"],
    "schema.scores": ["Risk", "Trust"],
    "schema.stats": ["AgentStats", "Comparison", "Verdict", "WorkflowStats"],
    "api.stream": ["Stream", "stream"],
}

__all__ = [
    "Action",
    "AgentStats",
    "Approval",
    "ApprovalDenied",
    "ApprovalNotFound",
    "ApprovalRequest",
    "ApprovalRequired",
    "ApprovalStatus",
    "Budget",
    "BudgetExceeded",
    "Change",
    "ChangeRisk",
    "Checklist",
    "Comparison",
    "ConfigurationError",
    "Decision",
    "Event",
    "Expect",
    "InvalidTransition",
    "Limit",
    "Log",
    "Reversible",
    "Risk",
    "RiskLevel",
    "Rollback",
    "Run",
    "RunAborted",
    "RunNotFound",
    "RunPaused",
    "RunStatus",
    "RunStopped",
    "SpanProcessor",
    "StoreError",
    "Stream",
    "Switch",
    "Trace",
    "Trust",
    "Verdict",
    "WakelineError",
    "Watch",
    "Webhook",
    "WorkflowStats",
    "__version__",
    "abort",
    "agent",
    "agent_stats",
    "aio",
    "approve",
    "checkpoint",
    "cleanup",
    "commit",
    "compare",
    "configure_tool",
    "context",
    "costs",
    "current_run",
    "deny",
    "diff",
    "disable",
    "enable",
    "escalate",
    "failures",
    "flush",
    "forget",
    "get_trace",
    "guardrail",
    "handoff",
    "inspect",
    "instrument",
    "list_approvals",
    "list_commits",
    "list_disabled",
    "list_limits",
    "list_runs",
    "measure",
    "model",
    "on",
    "on_any",
    "on_decided",
    "on_finish",
    "pause",
    "phase",
    "preflight",
    "record_change",
    "record_outcome",
    "remove_limit",
    "resume",
    "retrieval",
    "rollback",
    "score",
    "set_limit",
    "shutdown",
    "stream",
    "tool",
    "top_agents",
    "workflow",
    "workflow_stats",
]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name in ("aio", "web"):
            return import_module(f"wakeline.{name}")
        for module, names in _LAZY.items():
            if name in names:
                globals()[name] = getattr(import_module(f"wakeline.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'wakeline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
