"""Findings add up to a live risk, and turn into sentences.

Some stored runs hold only their findings. For those, `score` and `reasons` must never change.
"""

from collections.abc import Callable, Mapping, Sequence
from math import exp, log
from typing import Any, NamedTuple

from wakeline.schema.levels import HIGH_RISK

Finding = Sequence[Any]
"""A weight in log-odds, then the figures for its sentence. It survives JSON."""
Findings = dict[str, Finding]

BASE = -2.0
"""The log-odds of a run about which nothing is known: a score of 0.12."""
ALARM = log(HIGH_RISK / (1 - HIGH_RISK)) - BASE
"""The weight that makes a run's risk high."""
WORTH_SAYING = 0.05


class Assessment(NamedTuple):
    score: float
    findings: Findings


def score(findings: Mapping[str, Finding]) -> float:
    raising = lowering = 0.0
    for finding in findings.values():
        if (weight := finding[0]) > 0:
            raising += weight
        else:
            lowering += weight
    # Good precedent counts for less as trouble mounts, so that it never hides a runaway.
    heeded = 1 - (raising / ALARM) ** 2 if raising < ALARM else 0.0
    return 1 / (1 + exp(-BASE - raising - heeded * lowering))


UNREMARKABLE = score({})


def reasons(findings: Mapping[str, Finding]) -> tuple[str, ...]:
    """The findings that raise the risk as sentences, the weightiest first."""
    sentences = []
    if raising := [item for item in findings.items() if item[1][0] >= WORTH_SAYING]:
        raising.sort(key=lambda item: -item[1][0])
    for kind, (_, *figures) in raising:
        # An overrun has a set of figures for each measure that is over.
        sentences += [_SENTENCES[kind](*f) for f in (figures if kind == "overrun" else [figures])]
    return tuple(sentences)


def _count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def _amount(value: float, measure: str) -> str:
    return f"{value:,.1f} s" if measure == "seconds" else _count(value, measure[:-1])


_SOURCES = {
    "expect": "against {} expected",
    "pace": "where its early progress predicted {}",
    "case": "where this case usually takes {}",
    "agent": "where this agent usually takes {}",
}


def _overrun(measure: str, value: float, projected: bool, usual: float, source: str) -> str:
    verb = "is on course for" if projected else "has taken"
    prediction = _SOURCES[source].format(_amount(usual, measure))
    return f"The run {verb} {_amount(value, measure)}, {prediction}."


def _record(case_failed: int, case_runs: int, agent_failed: int, agent_runs: int) -> str:
    records = ((case_failed, case_runs, "case"), (agent_failed, agent_runs, "agent"))
    clauses = (
        f"{failed} of the last {_count(runs, 'run')} of this {whose} failed"
        for failed, runs, whose in records
        if failed
    )
    return f"{', and '.join(clauses)}."


_SENTENCES: dict[str, Callable[..., str]] = {
    "repeats": lambda count, tool: (
        f"{_count(count, 'tool call')} repeated an earlier one with the same arguments, "
        f"most recently {tool}."
    ),
    "failures": lambda count, steps, name: (
        f"{count:,} of {_count(steps, 'call')} failed, most recently {name}."
    ),
    "streak": lambda count, kind: (
        f"The last {count:,} {kind} calls in a row failed."
        if count > 1
        else f"The last {kind} call failed."
    ),
    "guardrails": lambda count, name: (
        f"{_count(count, 'guardrail check')} triggered, most recently {name}."
    ),
    "danger": lambda count, tool, risk: (
        f"{_count(count, 'call')} went to dangerous tools, most recently {tool} ({risk})."
    ),
    "overrun": _overrun,
    "record": _record,
    "length": lambda size, usual, measure="steps": (
        f"At {_amount(size, measure)} this is a long job for an agent that usually takes "
        f"{usual:,.0f}."
    ),
    "shortfall": lambda steps, usual: (
        f"The run ended after {_count(steps, 'step')}, where this case usually takes {usual:,.0f}."
    ),
    "idle": lambda busy, runs: (
        f"The run called no tool, unlike {busy} of {_count(runs, 'earlier run')}."
    ),
    "omission": lambda tool, callers, runs: (  # only in stored runs
        f"The run never called {tool}, unlike {callers} of {_count(runs, 'earlier run')} "
        "of this case."
    ),
    "novelty": lambda overlap, runs: (
        f"Its tool calls overlap by only {overlap:.0%} with {_count(runs, 'earlier run')} "
        "of this case."
    ),
    "likeness": lambda overlap, failed, same_end=0: (
        f"Its tool calls overlap by up to {overlap:.0%} with {_count(failed, 'failed run')} "
        f"of this case{f', and end as {same_end} of them did' if same_end else ''}."
    ),
}
