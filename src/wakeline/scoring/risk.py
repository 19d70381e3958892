"""A run's live risk, revised after each execution in constant time and bounded memory."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from math import log, log1p
from typing import Any, Self
from zlib import crc32

from wakeline.scoring.baselines import MEASURES, Baseline, Precedent
from wakeline.scoring.risk_findings import UNREMARKABLE, Finding, Findings, score

# Weights, in log-odds.
REPEAT = 0.75
FAILURE = 0.25
STREAK = 0.6
STREAK_LIMIT = 6.0
GUARDRAIL = 2.0
DANGER_LIMIT = 1.5
OVERRUN = 3.0
RECORD = 0.5
RECORD_LIMIT = 1.5  # a bad record alone leaves a run's risk low, so that the agent can recover

MINOR = 0.25
"""What a declared error counts for, and a repeated call that brought a new result."""
FADE = 0.9
"""What is left of earlier repeats and failures after one more call, so that a run can recover."""
LEARNED = 0.5
"""What a prediction counts for when nobody declared it."""
EARLY = 0.1
"""Progress below this is too little to extrapolate from."""
REMEMBERED = 64
"""The bound on the calls and tool names that a run keeps."""

_OWN = ("expect", "pace")
_DANGER = {"critical": 0.5, "irreversible": 1.0}


@dataclass(slots=True, eq=False, repr=False)
class RiskMeter:
    """Feed it a run's executions, call `revise`, and read `score` and `findings`."""

    findings: Findings = field(default_factory=dict)
    steps: int = 0
    seconds: float = 0.0
    tokens: int = 0
    errors: int = 0
    declared_errors: int = 0
    tools: set[str] = field(default_factory=set)
    marks: set[int] = field(default_factory=set)
    usual: dict[str, Baseline] = field(default_factory=dict)
    projected: dict[str, float] = field(default_factory=dict)
    recent: dict[str, str | None] = field(default_factory=dict)
    """The latest distinct calls, with their results."""
    exposure: float = 0.0
    last: Sequence[Any] = ()
    """The name and the result of the last tool call that was marked."""

    @property
    def score(self) -> float:
        return score(self.findings)

    def expect(self, declared: Mapping[str, float | None]) -> None:
        """Take the programmer's predictions, which outrank all others."""
        for measure, value in declared.items():
            if value is not None:
                self.usual[measure] = Baseline(value, value, 1.0, "expect")

    def recall(self, precedent: Precedent) -> None:
        """Take predictions from earlier runs, where the run has none of its own."""
        self.findings.pop("record", None)
        if record := precedent.record:
            self.findings["record"] = (min(RECORD * record[0], RECORD_LIMIT), *record[1:])
        self.usual |= (precedent.usual | self.own) if self.usual else precedent.usual

    @property
    def own(self) -> dict[str, Baseline]:
        """The predictions that the run made itself."""
        return {measure: usual for measure, usual in self.usual.items() if usual.source in _OWN}

    def progress(self, fraction: float) -> None:
        """Extrapolate from the share of the job that is done."""
        for measure in MEASURES:
            total = self.projected[measure] = getattr(self, measure) / max(fraction, EARLY)
            if total and fraction >= EARLY and measure not in self.own:
                self.usual[measure] = Baseline(total, total, 1.0, "pace")

    def call(self, kind: str, name: str, *, failed: bool = False, declared: bool = False) -> None:
        """Count a model or tool call."""
        self.steps += 1
        found = self.findings
        if not failed:
            if "failures" in found:
                weight, count, _, last = found["failures"]
                found["failures"] = (weight * FADE, count, self.steps, last)
                # A model that answers between two failing tool calls does not end their streak.
                if "streak" in found and found["streak"][2] == kind:
                    del found["streak"]
            return
        self.errors += not declared
        self.declared_errors += declared
        gravity = MINOR if declared else 1.0
        weight, count, *_ = found.get("failures", (0.0, 0))
        found["failures"] = (weight * FADE + FAILURE * gravity, count + 1, self.steps, name)
        weight, count, streak_kind = found.get("streak", (0.0, 0, kind))
        if streak_kind != kind:
            weight, count = 0.0, 0
        found["streak"] = (min(weight + STREAK * gravity, STREAK_LIMIT), count + 1, kind)

    def tool(self, name: str, arguments: str | None, result: str | None, risk: str | None) -> None:
        """Look closer at a tool call. `arguments` and `result` are digests, where known."""
        if len(self.tools) < REMEMBERED:
            self.tools.add(name)
        if arguments:
            self._note_repeat(name, name + arguments, result)
        if risk in _DANGER:
            self.exposure += _DANGER[risk]
            count = self.findings.get("danger", (0.0, 0))[1] + 1
            self.findings["danger"] = (min(log1p(self.exposure), DANGER_LIMIT), count, name, risk)

    def mark(self, name: str, arguments: str | None, result: str | None) -> None:
        """Remember a tool call, to compare this run with others of its case."""
        self.last = name, result
        if len(self.marks) < 3 * REMEMBERED:
            tool = crc32(name.encode(errors="replace"))
            self.marks.add(tool)
            if arguments:
                self.marks.add(crc32(arguments.encode(), tool))
            if result:
                self.marks.add(crc32(result.encode(), tool ^ 1))

    @property
    def end_mark(self) -> int | None:
        return crc32("{} {}".format(*self.last).encode(errors="replace")) if self.last else None

    @property
    def all_marks(self) -> set[int]:
        return self.marks if (end := self.end_mark) is None else self.marks | {end}

    def _note_repeat(self, name: str, call: str, result: str | None) -> None:
        recent, found = self.recent, self.findings
        if call in recent:
            gravity = 1.0 if recent.pop(call) == result else MINOR
            weight, count, _ = found.get("repeats", (0.0, 0, name))
            found["repeats"] = (weight * FADE + REPEAT * gravity, count + 1, name)
        else:
            if "repeats" in found:
                weight, count, last = found["repeats"]
                found["repeats"] = (weight * FADE, count, last)
            if len(recent) >= REMEMBERED:
                del recent[next(iter(recent))]
        recent[call] = result

    def guardrail(self, name: str) -> None:
        """Count a guardrail that was triggered."""
        count = self.findings.get("guardrails", (0.0, 0))[1] + 1
        self.findings["guardrails"] = (GUARDRAIL * log1p(count), count, name)

    def revise(self) -> float:
        """Hold steps, time and tokens against their predictions, and return the new score."""
        has_begun = self.steps or self.seconds or self.tokens
        if has_begun and self.usual and (overrun := self.overrun(self.usual)):
            self.findings["overrun"] = overrun
        elif "overrun" in self.findings:
            del self.findings["overrun"]
        return score(self.findings) if self.findings else UNREMARKABLE

    def overrun(self, predictions: Mapping[str, Baseline]) -> Finding | None:
        worst, overruns = 0.0, []
        for measure, baseline in predictions.items():
            value = spent = getattr(self, measure)
            if self.projected:
                value = max(spent, self.projected.get(measure, 0))
            if value <= baseline.limit:
                continue
            usual, limit, confidence, source = baseline
            if measure == "seconds":
                # Under a second is noise, and must not be extrapolated into more.
                limit, value = limit + 1, value if spent >= 1 else spent
            if value > limit:
                firmness = confidence if source == "expect" else confidence * LEARNED
                # The worst alone counts, since the three measures mostly rise together.
                worst = max(worst, OVERRUN * firmness * log(value / max(limit, 1)))
                overruns.append((measure, value, value > spent, usual, source))
        return (worst, *overruns) if overruns else None

    def to_json(self) -> dict[str, Any]:
        """All but the recent calls: a continued run starts from its top, and that is no loop."""
        state = {name: getattr(self, name) for name in self.__slots__ if name != "recent"}
        return {
            name: sorted(value) if isinstance(value, set) else copy(value)
            for name, value in state.items()
        }

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Self:
        meter = cls(**state)
        meter.tools, meter.marks = set(meter.tools), set(meter.marks)
        meter.usual = {measure: Baseline(*usual) for measure, usual in meter.usual.items()}
        return meter
