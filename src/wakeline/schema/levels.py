"""Named bands of a run's risk score. Apart from the records, so the hot path needs no pydantic."""

from enum import StrEnum

MEDIUM_RISK = 0.5
HIGH_RISK = 0.8


class RiskLevel(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    @classmethod
    def of(cls, score: float) -> "RiskLevel":
        if score >= HIGH_RISK:
            return cls.HIGH
        return cls.MEDIUM if score >= MEDIUM_RISK else cls.LOW
