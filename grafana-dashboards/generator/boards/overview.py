import figures
from figures import ENDED, IS_RUN, RATE_COLORS, RUN_FAILED
from layout import board, each, whole
from panels import RED_ABOVE_ZERO, SECONDS, SHARE, bars, lines, recent_traces, stat
from promql import QUEUE_FILL, failure_rate

from wakeline.schema import metrics as m

runs = stat(
    "Runs",
    "Runs that ended, well or badly. A nested agent is a run of its own.",
    whole(m.RUNS).where(m.STATUS, ENDED).total(),
    traces=IS_RUN,
)
failed = stat(
    "Failed runs",
    "The share of failures among runs that completed or failed.",
    failure_rate(whole(m.RUNS)),
    SHARE,
    traces=RUN_FAILED,
    colors=RATE_COLORS,
)
by_status = bars(
    "Runs by status",
    "A run that is continued counts each time it stops: as blocked, say, and then as completed.",
    each(m.RUNS).total(m.STATUS),
    [m.STATUS],
    traces=IS_RUN,
)
duration = lines(
    "Run duration, 95th percentile",
    "Estimated from buckets. Each diamond is a real run, and opens its trace.",
    each(m.AGENT_DURATION).quantile(0.95, m.AGENT),
    [m.AGENT],
    SECONDS,
    traces=IS_RUN,
    link_by=m.AGENT,
)
executions = bars(
    "Executions",
    "Model, tool, guardrail, handoff and phase calls.",
    each(m.EXECUTIONS).total(m.KIND),
    [m.KIND],
    traces="span.wakeline.kind != nil",
    link_by=m.KIND,
)
dropped = stat(
    "Dropped by wakeline",
    "Spans, events and log entries that were lost. The process's log names the cause.",
    whole(m.DROPPED).total(),
    colors=RED_ABOVE_ZERO,
)
queues = stat(
    "Fullest Collector queue",
    "A queue fills while its back end is down. When it is full, new data is refused.",
    f"max({QUEUE_FILL})",
    SHARE,
    colors=(("green", None), ("orange", 0.5), ("red", 0.8)),
)

DASHBOARD = board(
    "overview",
    "Overview",
    "Whether the agents work, what they cost, and whether anyone is needed.",
    {
        "Is anything wrong right now?": [
            [
                failed,
                figures.model_errors(),
                figures.approvals_waiting(),
                runs,
                figures.tokens(),
                figures.cost(),
            ]
        ],
        "When did it start?": [
            [by_status, figures.cost_over_time(m.AGENT, "agent")],
            [duration, executions],
        ],
        "Which runs failed?": [
            [recent_traces("Failed runs", "Up to 20 traces, from Tempo.", RUN_FAILED)]
        ],
        "Can these figures be trusted?": [[dropped, queues]],
    },
)
