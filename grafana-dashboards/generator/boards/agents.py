from figures import ENDED, HIGH_RISK, IS_RUN, RUN_FAILED
from layout import board, each, lately, whole
from panels import (
    SCORE,
    SECONDS,
    SHARE,
    USD,
    Column,
    bars,
    lines,
    ranking,
    recent_traces,
    table,
)
from promql import failure_rate, ratio

from wakeline.schema import metrics as m

HIGH_RISK_RUNS = whole(m.RUNS).where(m.RISK_LEVEL, "high").total(m.AGENT)


def trust_score(over):
    return over(m.TRUST).newest(m.TRUST_READ_AT, m.AGENT, how="min")


def mean_risk(over):
    return ratio(over(m.RISK).total(m.AGENT), over(m.RUNS).total(m.AGENT))


def durations(metric):
    return whole(metric).quantile(0.95, m.AGENT)


leaderboard = table(
    "Leaderboard",
    "Agents and workflows. Cost is an agent's own calls, without those of its child runs.",
    m.AGENT,
    "Agent",
    [
        Column("Runs", whole(m.RUNS).where(m.STATUS, ENDED).total(m.AGENT)),
        Column("Success", f"1 - {failure_rate(whole(m.RUNS), m.AGENT)}", SHARE),
        Column("Trust", trust_score(whole), SCORE),
        Column("Mean risk", mean_risk(whole), SCORE),
        Column("High-risk runs", HIGH_RISK_RUNS),
        Column("Cost", whole(m.COST).total(m.AGENT), USD),
        Column(
            "Duration, p95",
            f"{durations(m.AGENT_DURATION)} or {durations(m.WORKFLOW_DURATION)}",
            SECONDS,
        ),
    ],
    traces=IS_RUN,
)
trust = lines(
    "Trust",
    "The cautious score after each agent's latest run. It starts low and is earned by evidence.",
    trust_score(lately),
    [m.AGENT],
    SCORE,
    traces=IS_RUN,
    link_by=m.AGENT,
)
failures = lines(
    "Failure rate",
    "The share of failures among runs that completed or failed.",
    failure_rate(each(m.RUNS), m.AGENT),
    [m.AGENT],
    SHARE,
    traces=RUN_FAILED,
    link_by=m.AGENT,
)
causes = ranking(
    "Why agents failed",
    "Failed runs by the type of their error.",
    whole(m.AGENT_DURATION).where(m.ERROR, ".+").count(m.AGENT, m.ERROR),
    [m.AGENT, m.ERROR],
    traces=RUN_FAILED,
    link_by=m.ERROR,
)
risk = lines(
    "Mean risk",
    "The mean of the runs' risk scores, from 0 to 1.",
    mean_risk(each),
    [m.AGENT],
    SCORE,
    traces=IS_RUN,
    link_by=m.AGENT,
)
levels = bars(
    "Runs by risk level",
    "`wakeline show` gives the reasons for a run's risk.",
    each(m.RUNS).total(m.RISK_LEVEL),
    [m.RISK_LEVEL],
    traces=IS_RUN,
    link_by=m.RISK_LEVEL,
)

DASHBOARD = board(
    "agents",
    "Agents",
    "How each agent does, how far it can be trusted, and how risky its runs are.",
    {
        "Which agent is in trouble?": [[leaderboard]],
        "Is it getting worse?": [[trust, failures, causes]],
        "Which runs need a look?": [
            [risk, levels],
            [recent_traces("High-risk runs", "Up to 20 traces, from Tempo.", HIGH_RISK)],
        ],
    },
)
