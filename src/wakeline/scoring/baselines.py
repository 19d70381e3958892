"""What is remembered of finished runs, what they predict for a new one, and how it compares."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from math import dist, expm1, fsum, log, log1p, sqrt
from operator import attrgetter
from typing import NamedTuple

from wakeline.scoring.risk_findings import Findings

MEASURES = ("steps", "seconds", "tokens")
_MEASURED = attrgetter(*MEASURES)
PEERS = 20
"""How many earlier runs of the case, and of the agent, a run is held against."""
ENOUGH_OWN = 3
"""With this many runs of a case, an agent is no longer held against other agents' runs."""

# Weights, in log-odds.
RECORD = 0.5
RECORD_LIMIT = 1.5  # a bad record alone leaves a run's risk low, so that the agent can recover
IDLE = 1.5
OMISSION = 1.5
NOVELTY = 1.5
SHORTFALL = 0.5
LIKENESS = 1.5
LENGTH_LIMIT = 1.0


class Ending(StrEnum):
    """How a run ended, as far as can be told without an outcome."""

    CLEAN = "clean"
    DECLARED_ERRORS = "declared_errors"  # completed past errors listed in `expected_errors`
    ERRORS = "errors"  # completed past other errors
    DECLARED_FAILURE = "declared_failure"
    FAILURE = "failure"
    STOPPED = "stopped"  # by a person, which says nothing about the agent


FAILURES = (Ending.DECLARED_FAILURE, Ending.FAILURE)


class PastRun(NamedTuple):
    id: str
    ended_ns: int
    agent: str
    version: str | None
    case: str | None
    nested: bool
    ending: Ending
    outcome: bool | None = None
    steps: int = 0
    seconds: float = 0.0
    tokens: int = 0
    tools: Sequence[str] = ()
    marks: Sequence[int] = ()
    """Checksums of the tools that it called, their arguments and their results."""

    @property
    def passed(self) -> bool | None:
        """What is known for sure. Completing is not passing: most failures raise no error."""
        if self.outcome is None and self.ending in FAILURES:
            return False
        return self.outcome


class Baseline(NamedTuple):
    """How much of a measure a run should take, and how firmly that is known."""

    value: float
    limit: float
    confidence: float
    source: str


class Peers:
    """The latest runs of a case or of an agent, sorted by what is known of their results."""

    def __init__(self, runs: Sequence[PastRun] = (), source: str = "") -> None:
        self.failed: list[PastRun] = []
        self.passed: list[PastRun] = []
        self.sound: list[PastRun] = []  # not known to have failed
        for run in runs[-PEERS:]:
            passed = run.passed
            (self.failed if passed is False else self.sound).append(run)
            if passed:
                self.passed.append(run)
        self.count = len(self.failed) + len(self.sound)
        self.usual = _usual(self.sound, source) if self.sound else {}

    @property
    def odds_of_failure(self) -> float:
        failed = len(self.failed)
        # Until outcomes are recorded, completed runs are all there is to set against failures.
        return (failed + 1) / ((len(self.passed) or min(failed, len(self.sound))) + 1)


NOBODY = Peers()


class Precedent(NamedTuple):
    case: Peers = NOBODY
    agent: Peers = NOBODY

    @property
    def usual(self) -> dict[str, Baseline]:
        return self.agent.usual | self.case.usual

    def before(self) -> Findings:
        """What is known before the run does anything: how often its case and its agent fail."""
        case, agent = self
        weight = min(RECORD * log(case.odds_of_failure * agent.odds_of_failure), RECORD_LIMIT)
        figures = (len(case.failed), case.count, len(agent.failed), agent.count)
        return {"record": (weight, *figures)} if weight else {}

    def after(self, steps: int, tools: set[str], marks: set[int]) -> Findings:
        """What shows only once the run is complete: what it left out, and whom it resembles."""
        findings = self._size(steps)
        peers = self.case.sound or self.agent.sound
        if not tools and (busy := sum(bool(run.tools) for run in peers)):
            findings["idle"] = (IDLE * busy / len(peers), busy, len(peers))
        if self.case.sound:
            findings |= _departures(self.case.sound, tools, marks)
        if self.case.failed or self.case.passed:
            findings |= _likeness(self.case, marks)
        return findings

    def _size(self, steps: int) -> Findings:
        findings: Findings = {}
        if (usual := self.agent.usual.get("steps")) and steps > usual.value:
            excess = log1p(steps) - log1p(usual.value)
            findings["length"] = (min(excess, LENGTH_LIMIT), steps, usual.value)
        if (usual := self.case.usual.get("steps")) and steps < usual.value:
            lack = log1p(usual.value) - log1p(steps)
            findings["shortfall"] = (SHORTFALL * lack, steps, usual.value)
        return findings


def _confidence(runs: int) -> float:
    return runs / (runs + 1)


def _usual(runs: Sequence[PastRun], source: str) -> dict[str, Baseline]:
    """Each measure's geometric mean, with a limit one standard deviation above it."""
    usual = {}
    for measure, values in zip(MEASURES, zip(*map(_MEASURED, runs), strict=True), strict=True):
        if logs := list(map(log1p, filter(None, values))):
            mean = fsum(logs) / len(logs)
            spread = dist(logs, [mean] * len(logs)) / sqrt(len(logs))
            # Rounded, so that a run just like its peers is not a hair above or below them.
            value, limit = round(expm1(mean), 6), round(expm1(mean + spread), 6)
            usual[measure] = Baseline(value, limit, _confidence(len(logs)), source)
    return usual


def _overlap(ours: set[int], theirs: Sequence[int]) -> float:
    """Jaccard's index."""
    shared = len(ours.intersection(theirs))
    return shared / (len(ours) + len(theirs) - shared) if ours or theirs else 1.0


def _departures(peers: Sequence[PastRun], tools: set[str], marks: set[int]) -> Findings:
    confidence = _confidence(len(peers))
    overlap = fsum(_overlap(marks, run.marks) for run in peers) / len(peers)
    findings: Findings = {"novelty": (NOVELTY * confidence * (0.5 - overlap), overlap, len(peers))}
    omitted = [
        (tool, 1 / len(run.tools)) for run in peers for tool in run.tools if tool not in tools
    ]
    if omitted:
        weight = OMISSION * confidence * fsum(share for _, share in omitted) / len(peers)
        [(tool, callers)] = Counter(tool for tool, _ in omitted).most_common(1)
        findings["omission"] = (weight, tool, callers, len(peers))
    return findings


def _likeness(peers: Peers, marks: set[int]) -> Findings:
    """A vote of the runs whose result is known, in which the most alike count the most."""
    failed = [_overlap(marks, run.marks) for run in peers.failed]
    passed = [_overlap(marks, run.marks) for run in peers.passed]
    against, in_favour = (fsum(each**3 for each in side) + 0.25 for side in (failed, passed))
    return {"likeness": (LIKENESS * log(against / in_favour), max(failed, default=0), len(failed))}
