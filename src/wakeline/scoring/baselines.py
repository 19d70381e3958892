"""What is remembered of finished runs, and what they predict for a new one."""

from collections.abc import Sequence
from enum import StrEnum
from math import dist, expm1, fsum, log, log1p, sqrt
from operator import itemgetter
from typing import NamedTuple

from wakeline.scoring.risk_findings import Finding

MEASURES = ("steps", "seconds", "tokens")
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


FAILURES = frozenset({Ending.DECLARED_FAILURE, Ending.FAILURE})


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


_READERS = {measure: itemgetter(PastRun._fields.index(measure)) for measure in MEASURES}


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
            if run.outcome is None and run.ending not in FAILURES:
                self.sound.append(run)
            elif run.outcome:
                self.sound.append(run)
                self.passed.append(run)
            else:
                self.failed.append(run)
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


class Precedent:
    def __init__(self, case: Peers = NOBODY, agent: Peers = NOBODY) -> None:
        self.case, self.agent = case, agent
        self.usual = agent.usual | case.usual
        # What is known before the run does anything: how often its case and its agent fail
        self.record: Finding | None = None
        if (odds := case.odds_of_failure * agent.odds_of_failure) != 1:
            self.record = log(odds), len(case.failed), case.count, len(agent.failed), agent.count


NO_PRECEDENT = Precedent()


def confidence(runs: int) -> float:
    return runs / (runs + 1)


def _usual(runs: Sequence[PastRun], source: str) -> dict[str, Baseline]:
    """Each measure's geometric mean, with a limit one standard deviation above it."""
    usual = {}
    for measure, read in _READERS.items():
        if logs := list(map(log1p, filter(None, map(read, runs)))):
            count = len(logs)
            mean = fsum(logs) / count
            spread = dist(logs, (mean,) * count) / sqrt(count)
            # Rounded, so that a run just like its peers is not a hair above or below them.
            value, limit = round(expm1(mean) * 1e6) / 1e6, round(expm1(mean + spread) * 1e6) / 1e6
            usual[measure] = Baseline(value, limit, confidence(count), source)
    return usual
