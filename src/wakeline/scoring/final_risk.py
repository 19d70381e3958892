"""The risk of a completed run: the chance that it failed, from all that it did and left out."""

from collections.abc import Mapping, Sequence
from math import exp, fsum, log

from wakeline.schema.levels import HIGH_RISK
from wakeline.scoring.baselines import PastRun, Peers, Precedent, confidence
from wakeline.scoring.risk import STREAK, RiskMeter
from wakeline.scoring.risk_findings import ALARM, Assessment, Findings

WEIGHTS = {
    "base": -0.47,
    "record": 0.56,
    "likeness": 1.3,
    "novelty": 0.68,
    "shortfall": 1.56,
    "idle": 1.83,
    "length": 2.01,
    "streak": 1.43,
    "failures": 1.35,
    "repeats": 0.23,
}
"""Log-odds for each unit of evidence, as `benchmarks/scores_accuracy.py` fits them."""

_HIGH_LOG_ODDS = log(HIGH_RISK / (1 - HIGH_RISK))
_CARRIED_OVER = ("failures", "repeats", "guardrails", "danger")


def gather(meter: RiskMeter, precedent: Precedent) -> Findings:
    """The evidence on a run: findings that lead with an amount, which is yet to be weighed."""
    case, agent, live, own = precedent.case, precedent.agent, meter.findings, meter.own
    evidence = {kind: live[kind] for kind in _CARRIED_OVER if kind in live} if live else {}
    if own and (overrun := meter.overrun(own)):
        evidence["overrun"] = overrun
    if "streak" in live:  # that it ended on a failure tells more than how many came before
        evidence["streak"] = (min(live["streak"][0] / STREAK, 1.0), *live["streak"][1:])
    if record := precedent.record:
        evidence["record"] = record
    peers = case.sound or agent.sound
    if not meter.tools and (busy := sum(bool(run.tools) for run in peers)):
        evidence["idle"] = (busy / len(peers), busy, len(peers))
    if case.failed or case.passed:
        evidence |= _likeness(meter, case)
    # Where outcomes say which way is right, the usual way is no guide.
    if case.sound and not case.has_outcomes:
        evidence |= _novelty(meter, case.sound)
    if "steps" not in own and "tokens" not in own:
        evidence |= _length(meter, agent) | _shortfall(meter, case)
    return evidence


def weigh(
    evidence: Findings, live: Assessment, weights: Mapping[str, float] = WEIGHTS
) -> Assessment:
    """The final risk. Completing does not clear a run whose live risk was still high."""
    base, amounts = weights["base"], []
    found: Findings = {}
    for kind, finding in evidence.items():
        # Evidence with no fitted weight goes the same share of the way to `high` as it did live.
        weight = weights[kind] if kind in weights else (_HIGH_LOG_ODDS - base) / ALARM
        amounts.append(amount := weight * finding[0])
        found[kind] = (amount, *finding[1:])
    score = 1 / (1 + exp(-base - fsum(amounts)))
    return live if live.score >= max(score, HIGH_RISK) else Assessment(score, found)


def _length(meter: RiskMeter, agent: Peers) -> Findings:
    """A long job is a hard one. The amount levels off at 1, and at -1/3 for a short job."""
    for measure in ("tokens", "steps"):
        if (size := getattr(meter, measure)) and (usual := agent.usual.get(measure)):
            excess = (size - usual.value) / (size + 3 * usual.value)
            return {"length": (usual.confidence * excess, size, usual.value, measure)}
    return {}


def _shortfall(meter: RiskMeter, case: Peers) -> Findings:
    if (usual := case.usual.get("steps")) and meter.steps < usual.value:
        lack = 1 - meter.steps / usual.value
        return {"shortfall": (usual.confidence * lack, meter.steps, usual.value)}
    return {}


def _novelty(meter: RiskMeter, peers: Sequence[PastRun]) -> Findings:
    marks = meter.all_marks
    overlap = fsum(_overlap(marks, run.marks) for run in peers) / len(peers)
    return {"novelty": (confidence(len(peers)) * (0.5 - overlap), overlap, len(peers))}


def _likeness(meter: RiskMeter, case: Peers) -> Findings:
    """A vote of the runs whose result is known, in which the most alike count the most.

    Half of a vote is for the way taken and half for where it ended, since the last tool call
    usually holds the answer or does the deed.
    """
    marks, end = meter.all_marks, meter.end_mark

    def vote(runs: Sequence[PastRun]) -> tuple[float, float, int]:
        overlaps = [_overlap(marks, run.marks) for run in runs]
        same_end = sum(not run.marks if end is None else end in run.marks for run in runs)
        votes = (fsum(each**3 for each in overlaps) + same_end) / 2
        return votes + 0.25, max(overlaps, default=0), same_end

    (against, nearest, same_end), (in_favour, *_) = vote(case.failed), vote(case.passed)
    return {"likeness": (log(against / in_favour), nearest, len(case.failed), same_end)}


def _overlap(ours: set[int], theirs: Sequence[int]) -> float:
    """Jaccard's index."""
    shared = len(ours.intersection(theirs))
    return shared / (len(ours) + len(theirs) - shared) if ours or theirs else 1.0
