"""Named bands of a run's risk score. Apart from the records, so the hot path needs no pydantic."""

from enum import StrEnum

MEDIUM_RISK = 0.5
HIGH_RISK = 0.8


class RiskLevel(StrEnum):
    """A band of a run's risk score: `medium` from 0.5, and `high` from 0.8."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    @classmethod
    def of(cls, score: float) -> "RiskLevel":
        """The band that holds this score."""
        if score >= HIGH_RISK:
            return cls.HIGH
        return cls.MEDIUM if score >= MEDIUM_RISK else cls.LOW
