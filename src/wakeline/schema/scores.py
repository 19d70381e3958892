"""The records of a run's risk and an agent's trust."""

from pydantic import computed_field

from wakeline.schema.levels import RiskLevel
from wakeline.schema.record import Record


class Risk(Record):
    """How likely a run is to be going wrong, from 0 to 1, and why."""

    score: float = 0.0
    reasons: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def level(self) -> RiskLevel:
        """`low`, `medium` from a score of 0.5, or `high` from 0.8."""
        return RiskLevel.of(self.score)


class Trust(Record):
    """What an agent's earlier runs say about its next one."""

    score: float = 0.0
    """A cautious chance of success: low until there is evidence."""
    expected: float = 0.5
    """The calibrated chance that the next run succeeds."""
    evidence: float = 0.0
    """How many runs' worth of evidence is remembered."""
    confirmed: float = 0.0
    """The cautious score from this version's failures and recorded outcomes alone."""
    reasons: tuple[str, ...] = ()
