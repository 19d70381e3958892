"""What is remembered of finished runs, and what they predict for a new one."""

from collections.abc import Mapping, Sequence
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
        self.runs: tuple[PastRun, ...] = ()
        self.failed: tuple[PastRun, ...] = ()
        self.passed: tuple[PastRun, ...] = ()
        self.sound: tuple[PastRun, ...] = ()  # not known to have failed
        # Of the sound runs' measures, without zeros
        self._logs: dict[str, tuple[float, ...]] = dict.fromkeys(MEASURES, ())
        for run in runs[-PEERS:]:
            self._add(run)
        self.usual = _usual(self._logs, source) if runs else {}

    def after(self, run: PastRun) -> "Peers":
        """The peers with one more run, in half the time that sorting them all takes."""
        new = Peers((), self.source)
        new.runs, new.failed, new.passed, new.sound = (
            self.runs,
            self.failed,
            self.passed,
            self.sound,
        )
        new._logs |= self._logs
        if len(new.runs) == PEERS:
            new._drop_oldest()
        new._add(run)
        new.usual = _usual(new._logs, new.source)
        return new

    def _add(self, run: PastRun) -> None:
        self.runs += (run,)
        if run.passed is False:
            self.failed += (run,)
            return
        self.sound += (run,)
        if run.outcome:
            self.passed += (run,)
        for measure in MEASURES:
            if size := getattr(run, measure):
                self._logs[measure] += (log1p(size),)

    def _drop_oldest(self) -> None:
        run, self.runs = self.runs[0], self.runs[1:]
        if self.failed and self.failed[0] is run:
            self.failed = self.failed[1:]
            return
        self.sound = self.sound[1:]
        if run.outcome:
            self.passed = self.passed[1:]
        for measure in MEASURES:
            if getattr(run, measure):
                self._logs[measure] = self._logs[measure][1:]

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


def _usual(logs_by_measure: Mapping[str, tuple[float, ...]], source: str) -> dict[str, Baseline]:
    """Each measure's geometric mean, with a limit one standard deviation above it."""
    usual = {}
    for measure, logs in logs_by_measure.items():
        if count := len(logs):
            mean = fsum(logs) / count
            spread = dist(logs, (mean,) * count) / sqrt(count)
            # Rounded, so that a run just like its peers is not a hair above or below them.
            value, limit = round(expm1(mean) * 1e6) / 1e6, round(expm1(mean + spread) * 1e6) / 1e6
            usual[measure] = Baseline(value, limit, confidence(count), source)
    return usual
