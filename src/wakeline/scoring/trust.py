"""Trust: a Beta estimate of an agent's success that forgets old runs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wakeline.scoring.baselines import Ending, PastRun
from wakeline.scoring.estimators import wilson

MEMORY = 0.98
"""What is left of older evidence after one more run: it halves every 34 runs."""
FAILURE_WEIGHT = 3.0
"""How many successes a failure outweighs in the cautious score."""
CAUTION = 1.644854
"""The normal quantile of a one-sided 95% bound."""

_EVIDENCE = {
    Ending.CLEAN: (1.0, 0.0),
    Ending.DECLARED_ERRORS: (0.97, 0.03),
    Ending.ERRORS: (0.75, 0.25),
    Ending.DECLARED_FAILURE: (0.0, 0.2),
    Ending.FAILURE: (0.0, 1.0),
    Ending.STOPPED: (0.0, 0.0),
}


class Belief(NamedTuple):
    """Remembered evidence for and against an agent, in runs."""

    good: float = 0.0
    bad: float = 0.0

    @property
    def expected(self) -> float:
        return (self.good + 1) / (self.good + self.bad + 2)

    @property
    def score(self) -> float:
        return wilson(self.good, self.good + FAILURE_WEIGHT * self.bad, CAUTION)[0]

    def after(self, ending: Ending, outcome: bool | None) -> "Belief":
        """Take in one run. Only evidence displaces evidence, so a stop changes nothing."""
        good, bad = _EVIDENCE[ending] if outcome is None else (outcome, not outcome)
        kept = MEMORY ** (good + bad)
        return Belief(self.good * kept + good, self.bad * kept + bad)


def trajectory(runs: Iterable[PastRun]) -> Iterator[Belief]:
    """The belief after each run, oldest first."""
    belief = Belief()
    for run in runs:
        belief = belief.after(run.ending, run.outcome)
        yield belief


def believe(runs: Iterable[PastRun]) -> Belief:
    """The belief after all of these runs, oldest first."""
    return [Belief(), *trajectory(runs)][-1]


def explain(overall: Belief, confirmed: Belief) -> tuple[str, ...]:
    if not overall.good + overall.bad:
        return ("No run has finished yet.",)
    return (
        f"Recent runs weigh {overall.good:.1f} for and {overall.bad:.1f} against.",
        f"This version's failures and recorded outcomes weigh {confirmed.good:.1f} for and "
        f"{confirmed.bad:.1f} against."
        if confirmed.good + confirmed.bad
        else "No outcome is recorded for this version, so its successes are unconfirmed.",
    )
