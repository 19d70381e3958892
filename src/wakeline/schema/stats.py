"""The records of statistics over stored runs, and of a comparison of two versions."""

from datetime import datetime

from pydantic import Field

from wakeline.schema.enums import Word
from wakeline.schema.record import Drawn, Record
from wakeline.schema.scores import Trust


class Ranking(Word):
    """What `top_agents` ranks by."""

    COMPLETED_RUNS = "completed_runs"
    SUCCESS_RATE = "success_rate"
    TRUST_SCORE = "trust_score"


class Verdict(Word):
    """What `compare` found of the candidate. `inconclusive` does not show that it is equal."""

    BETTER = "better"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"


class Figure(Word):
    """What `compare` measures for each run. `calls` are model and tool calls together."""

    SUCCESS = "success"
    COST = "cost"
    TOKENS = "tokens"
    CALLS = "calls"
    SECONDS = "seconds"


class Spread(Record):
    """How a figure is distributed, over the `count` runs or phases for which it is known."""

    count: int = 0
    mean: float = 0.0
    p50: float = 0.0
    p90: float = 0.0
    p95: float = 0.0
    p99: float = 0.0
    max: float = 0.0


class TrustPoint(Record):
    """An agent's trust just after one of its runs."""

    run_id: str
    at: datetime
    score: float
    expected: float


class RunStats(Record, Drawn):
    """What the statistics of agents and of workflows share. Costs are in US dollars.

    A run passed or failed by its recorded outcome, else by its status. `success_interval` is
    Wilson's, at 95%. A cost is `None` if unknown; with `cost_is_partial`, it leaves out a call.
    """

    runs: int = 0
    completed_runs: int = 0
    passed_runs: int = 0
    """Runs with a passing outcome, and completed runs with no outcome."""
    failed_runs: int = 0
    success_rate: float = 0.0
    """Of the passed and failed runs. Unfinished and aborted ones count only with an outcome."""
    success_interval: tuple[float, float] = (0.0, 0.0)
    cost: float | None = 0.0
    cost_is_partial: bool = False
    cost_per_success: float | None = 0.0
    costs: Spread | None = Spread()
    """Of the finished runs whose whole cost is known. `None` if there are runs but none such."""
    durations: Spread = Spread()
    """Seconds at work, of the finished runs."""
    scores: dict[str, Spread] = Field(default_factory=dict)


class AgentStats(RunStats):
    """How an agent has done, over its stored runs. `RunStats` describes the shared fields."""

    agent: str
    failures_by_tool: dict[str, int] = Field(default_factory=dict)
    trust: Trust = Trust()
    trust_trajectory: tuple[TrustPoint, ...] = ()
    pass_k: dict[int, float] = Field(default_factory=dict)
    """The chance that k runs of one case all pass."""


class PhaseStats(Record):
    """How one phase of a workflow has done. `durations` are in seconds."""

    runs: int = 0
    """How many times the phase ran."""
    failures: int = 0
    durations: Spread = Spread()


class WorkflowStats(RunStats):
    """How a workflow and its `phases` have done. `RunStats` describes the shared fields."""

    workflow: str
    phases: dict[str, PhaseStats] = Field(default_factory=dict)


class Difference(Record):
    """One figure of a comparison.

    `change`, `interval` and `margin` are shares of the baseline, except for success and
    scores, where they are plain differences. They are infinite where nothing bounds them.
    """

    figure: Figure | str
    """A score's name, if it is no `Figure`."""
    cases: int
    baseline: float
    candidate: float
    change: float
    interval: tuple[float, float]
    margin: float | None
    """`None` for a figure that is shown but does not decide."""
    verdict: Verdict
    higher_is_better: bool = False


class CaseChange(Record):
    """A case in which a deciding figure changed by more than its margin.

    The first ids of the two sides are the runs that differ most, to hand to `diff`.
    """

    case: str
    figure: Figure | str
    baseline: float
    candidate: float
    baseline_run_ids: tuple[str, ...]
    candidate_run_ids: tuple[str, ...]


class Comparison(Record, Drawn):
    """The result of `compare`: a `verdict` on the candidate, and the `reasons` for it.

    `figures` and `scores` have both versions' means. `regressions` and `improvements` are the cases
    in which a deciding figure moved past its margin.
    """

    agent: str
    baseline: str
    candidate: str
    verdict: Verdict
    reasons: tuple[str, ...]
    cases: int
    unpaired_cases: int
    """How many are `missing`."""
    baseline_runs: int
    candidate_runs: int
    confidence: float
    figures: dict[Figure, Difference]
    scores: dict[str, Difference] = Field(default_factory=dict)
    regressions: list[CaseChange] = Field(default_factory=list)
    improvements: list[CaseChange] = Field(default_factory=list)
    missing: list[str] = Field(default_factory=list)
    """The cases that could not be compared."""
    why_missing: dict[str, str] = Field(default_factory=dict)
