"""Turn what scoring keeps into the public records."""

from collections.abc import Mapping
from typing import Any

from wakeline.schema.scores import Risk, Trust
from wakeline.scoring import findings
from wakeline.scoring.trust import Belief, explain


def risk_of(state: Mapping[str, Any]) -> Risk:
    """From the `scores` of a run's stored state."""
    found = state["risk"]["findings"]
    return Risk(score=findings.score(found), reasons=findings.reasons(found))


def trust_of(state: Mapping[str, Any]) -> Trust:
    """From the `scores` of a run's stored state."""
    return trust_record(Belief(*state["trust"]), Belief(*state["confirmed"]))


def trust_record(overall: Belief, confirmed: Belief) -> Trust:
    return Trust(
        score=overall.score,
        expected=overall.expected,
        evidence=overall.good + overall.bad,
        confirmed=confirmed.score,
        reasons=explain(overall, confirmed),
    )
