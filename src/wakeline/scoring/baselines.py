"""What is remembered of finished runs, and what they predict for a new one."""

from collections.abc import Sequence
from enum import StrEnum
from math import dist, expm1, fsum, log, log1p, sqrt
from operator import attrgetter
from typing import NamedTuple

from wakeline.scoring.risk_findings import Finding

MEASURES = ("steps", "seconds", "tokens")
_MEASURED = attrgetter(*MEASURES)
PEERS = 20
"""How many earlier runs of the case, and of the agent, a run is held against."""
ENOUGH_OWN = 3
"""With this many runs of a case, an agent is no longer held against other agents' runs."""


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
            passed = run.passed if run.ending in FAILURES else run.outcome
            (self.failed if passed is False else self.sound).append(run)
            if passed:
                self.passed.append(run)
        self.count = len(self.failed) + len(self.sound)
        self.usual = _usual(self.sound, source) if self.sound else {}

    @property
    def has_outcomes(self) -> bool:
        return bool(self.passed) or any(run.outcome is False for run in self.failed)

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

    @property
    def record(self) -> Finding:
        """What is known before the run does anything: how often its case and its agent fail."""
        case, agent = self
        odds = case.odds_of_failure * agent.odds_of_failure
        return log(odds), len(case.failed), case.count, len(agent.failed), agent.count


def confidence(runs: int) -> float:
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
            usual[measure] = Baseline(value, limit, confidence(len(logs)), source)
    return usual
