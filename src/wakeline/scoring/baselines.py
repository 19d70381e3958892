"""What is remembered of finished runs, and what they predict for a new one."""

from collections.abc import Sequence
from enum import StrEnum
from math import dist, expm1, fsum, log, log1p, sqrt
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


class Baseline(NamedTuple):
    """How much of a measure a run should take, and how firmly that is known."""

    value: float
    limit: float
    confidence: float
    source: str


class Peers:
    """The latest runs of a case or of an agent, sorted by what is known of their results."""

    def __init__(self, runs: Sequence[PastRun] = (), source: str = "") -> None:
        self.source = source
        self.runs: list[PastRun] = []
        self.failed: list[PastRun] = []
        self.passed: list[PastRun] = []
        self.sound: list[PastRun] = []  # not known to have failed
        self._logs: list[tuple[float, ...]] = []  # of each sound run's measures
        self.usual: dict[str, Baseline] = {}
        if runs:
            self._take(runs[-PEERS:])

    def after(self, run: PastRun) -> "Peers":
        """The peers with one more run, in half the time that sorting them all takes."""
        new = Peers((), self.source)
        new.runs += self.runs
        new.failed += self.failed
        new.passed += self.passed
        new.sound += self.sound
        new._logs += self._logs
        if len(new.runs) == PEERS:
            oldest = new.runs.pop(0)
            if new.failed and new.failed[0] is oldest:
                del new.failed[0]
            else:
                del new.sound[0], new._logs[0]
                if oldest.outcome:
                    del new.passed[0]
        new._take((run,))
        return new

    def _take(self, runs: Sequence[PastRun]) -> None:
        self.runs += runs
        for run in runs:
            if run.passed is False:
                self.failed.append(run)
                continue
            self.sound.append(run)
            self._logs.append((log1p(run.steps), log1p(run.seconds), log1p(run.tokens)))
            if run.outcome:
                self.passed.append(run)
        self.usual = _usual(self._logs, self.source)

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
            counts = case.failed, case.runs, agent.failed, agent.runs
            self.record = log(odds), *map(len, counts)


NO_PRECEDENT = Precedent()


def confidence(runs: int) -> float:
    return runs / (runs + 1)


def _usual(logs_by_run: Sequence[tuple[float, ...]], source: str) -> dict[str, Baseline]:
    """Each measure's geometric mean, with a limit one standard deviation above it."""
    usual = {}
    for measure, logs in zip(MEASURES, zip(*logs_by_run)):  # noqa: B905  (a keyword is slow)
        if logs := tuple(filter(None, logs)):
            count = len(logs)
            mean = fsum(logs) / count
            spread = dist(logs, (mean,) * count) / sqrt(count)
            # Rounded, so that a run just like its peers is not a hair above or below them.
            value, limit = round(expm1(mean) * 1e6) / 1e6, round(expm1(mean + spread) * 1e6) / 1e6
            usual[measure] = Baseline(value, limit, confidence(count), source)
    return usual
