"""Panels that more than one dashboard shows, and the TraceQL for what is behind them."""

from layout import each, lately, whole
from panels import SECONDS, SHARE, USD, bars, stat
from promql import error_rate

from wakeline.schema import metrics as m

IS_RUN = 'span.wakeline.kind =~ "agent|workflow"'
IS_MODEL = 'span.wakeline.kind = "model"'
IS_TOOL = 'span.wakeline.kind = "tool"'
IS_HANDOFF = 'span.wakeline.kind = "handoff"'
FAILED = "status = error"
RUN_FAILED = 'span.wakeline.run.status = "failed"'
RUN_BLOCKED = 'span.wakeline.run.status = "blocked"'
HIGH_RISK = 'span.wakeline.risk.level = "high"'
TRIGGERED = "span.wakeline.guardrail.triggered = true"

RATE_COLORS = (("green", None), ("orange", 0.05), ("red", 0.2))
ENDED = "completed|failed|aborted|pending_commit"


def has_event(name: str) -> str:
    return f'event:name = "{name}"'


def cost():
    return stat(
        "Cost",
        "Model calls at list prices, or at your own. Calls with no price are left out.",
        whole(m.COST).total(),
        USD,
        traces="span.wakeline.cost > 0.0",
    )


def tokens():
    return stat(
        "Tokens",
        "Input and output, cached and reasoning tokens included.",
        whole(m.TOKENS).total(),
        traces=IS_MODEL,
    )


def model_errors():
    return stat(
        "Model errors",
        "The share of model calls that failed after all their retries.",
        error_rate(whole(m.MODEL_DURATION)),
        SHARE,
        traces=f"{IS_MODEL} && {FAILED}",
        colors=RATE_COLORS,
    )


def cost_over_time(by: str, noun: str):
    return bars(
        f"Cost by {noun}",
        "Each call counts once, for the agent that made it.",
        each(m.COST).total(by),
        [by],
        USD,
        traces=IS_MODEL,
        link_by=by,
    )


def approvals_waiting():
    return stat(
        "Approvals waiting",
        "As the store stood when an instrumented process last read it.",
        f"sum({lately(m.PENDING).newest(m.PENDING_READ_AT, m.AGENT)})",
        traces=RUN_BLOCKED,
        colors=(("green", None), ("orange", 1)),
    )


def longest_wait():
    oldest = lately(m.PENDING_SINCE).newest(m.PENDING_READ_AT, m.AGENT)
    return stat(
        "Longest wait",
        "The age of the oldest approval that still waits. `wakeline approvals` lists them.",
        f"time() - min({oldest} > 0)",
        SECONDS,
        traces=RUN_BLOCKED,
        colors=(("green", None), ("orange", 600), ("red", 1800)),
    )
