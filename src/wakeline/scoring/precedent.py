"""What earlier runs predict for a new one, and how a finished run compares with them."""

from collections import Counter
from collections.abc import Sequence
from math import expm1, fsum, log, log1p, sqrt
from typing import NamedTuple

from wakeline.scoring.findings import Findings
from wakeline.scoring.past import Ending, PastRun

MEASURES = ("steps", "seconds", "tokens")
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


class Usual(NamedTuple):
    """How much of a measure a run should take, and how firmly that is known."""

    value: float
    limit: float
    confidence: float
    source: str


class Precedent:
    """The latest runs of a case and of an agent, oldest first."""

    def __init__(self, of_case: Sequence[PastRun] = (), of_agent: Sequence[PastRun] = ()) -> None:
        self._of_case, self._of_agent = _telling(of_case), _telling(of_agent)
        self._sound_of_case = [run for run in self._of_case if run.passed is not False]
        self._sound_of_agent = [run for run in self._of_agent if run.passed is not False]
        self._by_case = _usual(self._sound_of_case, "case")
        self._by_agent = _usual(self._sound_of_agent, "agent")
        self.usual = self._by_agent | self._by_case

    def before(self) -> Findings:
        """What is known before the run does anything: how often its case and its agent fail."""
        odds, figures = 0.0, []
        for runs in (self._of_case, self._of_agent):
            failed = sum(run.passed is False for run in runs)
            passed = sum(run.passed is True for run in runs)
            # Until outcomes are recorded, completed runs are all there is to set against failures.
            passed = passed or min(failed, len(runs) - failed)
            odds += log((failed + 1) / (passed + 1))
            figures += [failed, len(runs)]
        return {"record": (min(RECORD * odds, RECORD_LIMIT), *figures)}

    def after(self, steps: int, tools: set[str], marks: set[int]) -> Findings:
        """What shows only once the run is complete: what it left out, and whom it resembles."""
        findings = self._size(steps)
        peers = self._sound_of_case or self._sound_of_agent
        if not tools and (busy := sum(bool(run.tools) for run in peers)):
            findings["idle"] = (IDLE * busy / len(peers), busy, len(peers))
        if self._sound_of_case:
            findings |= _departures(self._sound_of_case, tools, marks)
        return findings | _likeness(self._of_case, marks)

    def _size(self, steps: int) -> Findings:
        findings: Findings = {}
        if (usual := self._by_agent.get("steps")) and steps > usual.value:
            excess = log1p(steps) - log1p(usual.value)
            findings["length"] = (min(excess, LENGTH_LIMIT), steps, usual.value)
        if (usual := self._by_case.get("steps")) and steps < usual.value:
            lack = log1p(usual.value) - log1p(steps)
            findings["shortfall"] = (SHORTFALL * lack, steps, usual.value)
        return findings


def _telling(runs: Sequence[PastRun]) -> list[PastRun]:
    return [run for run in runs[-PEERS:] if run.ending != Ending.STOPPED or run.outcome is not None]


def _confidence(runs: int) -> float:
    return runs / (runs + 1)


def _usual(runs: Sequence[PastRun], source: str) -> dict[str, Usual]:
    """Each measure's geometric mean, with a limit one standard deviation above it."""
    usual = {}
    for measure in MEASURES:
        if logs := [log1p(value) for run in runs if (value := getattr(run, measure))]:
            mean = fsum(logs) / len(logs)
            spread = sqrt(fsum([(each - mean) ** 2 for each in logs]) / len(logs))
            # Rounded, so that a run just like its peers is not a hair above or below them.
            value, limit = round(expm1(mean), 6), round(expm1(mean + spread), 6)
            usual[measure] = Usual(value, limit, _confidence(len(logs)), source)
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


def _likeness(peers: Sequence[PastRun], marks: set[int]) -> Findings:
    """A vote of the runs whose result is known, in which the most alike count the most."""
    failed = [_overlap(marks, run.marks) for run in peers if run.passed is False]
    passed = [_overlap(marks, run.marks) for run in peers if run.passed]
    against, in_favour = (fsum(each**3 for each in side) + 0.25 for side in (failed, passed))
    return {"likeness": (LIKENESS * log(against / in_favour), max(failed, default=0), len(failed))}
