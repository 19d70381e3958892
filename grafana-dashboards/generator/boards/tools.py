from figures import FAILED, IS_HANDOFF, IS_TOOL, RATE_COLORS, TRIGGERED
from layout import board, each, whole
from panels import SECONDS, SHARE, Column, bars, lines, ranking, stat, table
from promql import error_rate, ratio

from wakeline.schema import metrics as m

TOOL_FAILED = f"{IS_TOOL} && {FAILED}"


def triggered(over, *by):
    return over(m.GUARDRAIL_CHECKS).where(m.STATUS, "triggered").total(*by)


errors = stat(
    "Tool errors",
    "The share of tool calls that failed.",
    error_rate(whole(m.TOOL_DURATION)),
    SHARE,
    traces=TOOL_FAILED,
    colors=RATE_COLORS,
)
calls = stat("Tool calls", "Calls of every tool.", whole(m.TOOL_DURATION).count(), traces=IS_TOOL)
triggers = stat(
    "Guardrails triggered", "Checks that did not pass.", triggered(whole), traces=TRIGGERED
)
handoffs = stat(
    "Handoffs", "From one agent to another.", whole(m.HANDOFFS).total(), traces=IS_HANDOFF
)
tools = table(
    "Tools",
    f"A process names up to {m.MAX_NAMES} tools, and counts the rest as {m.OTHER}.",
    m.TOOL,
    "Tool",
    [
        Column("Errors", error_rate(whole(m.TOOL_DURATION), m.TOOL), SHARE),
        Column("Calls", whole(m.TOOL_DURATION).count(m.TOOL)),
        Column("Duration, p95", whole(m.TOOL_DURATION).quantile(0.95, m.TOOL), SECONDS),
        Column("Total time", whole(m.TOOL_DURATION).total(m.TOOL), SECONDS),
    ],
    traces=IS_TOOL,
)
failures = bars(
    "Tool failures",
    "By tool and type of error.",
    each(m.TOOL_DURATION).where(m.ERROR, ".+").count(m.TOOL, m.ERROR),
    [m.TOOL, m.ERROR],
    traces=TOOL_FAILED,
    link_by=m.TOOL,
)
duration = lines(
    "Tool duration, 95th percentile",
    "Estimated from buckets. Each diamond is a real call, and opens its trace.",
    each(m.TOOL_DURATION).quantile(0.95, m.TOOL),
    [m.TOOL],
    SECONDS,
    traces=IS_TOOL,
    link_by=m.TOOL,
)
routes = ranking(
    "Handoff routes",
    "The agent that handed off, then the one that took over.",
    whole(m.HANDOFFS).total(m.AGENT, m.TARGET),
    [m.AGENT, m.TARGET],
    traces=IS_HANDOFF,
    link_by=m.TARGET,
)
trigger_rate = lines(
    "Trigger rate",
    "The share of each guardrail's checks that did not pass.",
    ratio(triggered(each, m.GUARDRAIL), each(m.GUARDRAIL_CHECKS).total(m.GUARDRAIL)),
    [m.GUARDRAIL],
    SHARE,
    traces=TRIGGERED,
    link_by=m.GUARDRAIL,
)

DASHBOARD = board(
    "tools",
    "Tools, handoffs and guardrails",
    "What agents call besides models, and how that goes.",
    {
        "Which tool is failing?": [[errors, calls, triggers, handoffs], [tools]],
        "Since when, and how?": [[failures, duration]],
        "Where does work go, and what stops it?": [[routes, trigger_rate]],
    },
)
