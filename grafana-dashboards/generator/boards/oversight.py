import figures
from figures import RUN_BLOCKED, has_event
from layout import board, each, lately, whole
from panels import RED_ABOVE_ZERO, SECONDS, bars, lines, ranking, recent_traces, stat

from wakeline.schema import metrics as m

REQUESTED = has_event("wakeline.approval.requested")
DECIDED = has_event("wakeline.approval.decided")
EXCEEDED = has_event("wakeline.budget.exceeded")
CHANGED = has_event("wakeline.change.recorded")

escalations = stat(
    "Escalations",
    "Times that a person was called for: by an agent, a budget, a refusal or high risk.",
    whole(m.ESCALATIONS).total(),
    traces=has_event("wakeline.escalation.raised"),
    colors=RED_ABOVE_ZERO,
)
stopped = stat(
    "Budgets exceeded",
    "Runs that a budget stopped.",
    whole(m.BUDGETS_EXCEEDED).total(),
    traces=EXCEEDED,
    colors=RED_ABOVE_ZERO,
)
approvals = bars(
    "Approvals",
    "Requests, and the decisions that reached an agent.",
    each(m.APPROVALS).total(m.STATUS),
    [m.STATUS],
    traces=REQUESTED,
)
waiting = lines(
    "Approvals waiting, by agent",
    "As the store stood when an instrumented process last read it.",
    lately(m.PENDING).newest(m.PENDING_READ_AT, m.AGENT),
    [m.AGENT],
    "short",
    traces=RUN_BLOCKED,
    link_by=m.AGENT,
)
wait = lines(
    "Time to a decision, 95th percentile",
    "From the request to its approval or denial, estimated from buckets.",
    each(m.APPROVAL_WAIT).quantile(0.95, m.TOOL),
    [m.TOOL],
    SECONDS,
    traces=DECIDED,
)
limits = ranking(
    "Limits reached",
    "The agent, then the part of its budget that ran out.",
    whole(m.BUDGETS_EXCEEDED).total(m.AGENT, m.LIMIT),
    [m.AGENT, m.LIMIT],
    traces=EXCEEDED,
)
changes = bars(
    "Changes by risk",
    "Entries in the ledger. `wakeline changes` lists them.",
    each(m.CHANGES).total(m.CHANGE_RISK),
    [m.CHANGE_RISK],
    traces=CHANGED,
)
grave = ranking(
    "Critical and irreversible changes",
    "The agent, then what it did.",
    whole(m.CHANGES).where(m.CHANGE_RISK, "critical|irreversible").total(m.AGENT, m.ACTION),
    [m.AGENT, m.ACTION],
    traces=CHANGED,
)

DASHBOARD = board(
    "oversight",
    "Oversight and changes",
    "What waits for a person, what budgets stopped, and what agents changed.",
    {
        "Is anyone waiting for a person?": [
            [figures.approvals_waiting(), figures.longest_wait(), escalations, stopped]
        ],
        "Do approvals keep up?": [
            [approvals, waiting, wait],
            [recent_traces("Runs that were blocked", "Up to 20 traces, from Tempo.", RUN_BLOCKED)],
        ],
        "What was stopped, and what was changed?": [[limits, changes, grave]],
    },
)
