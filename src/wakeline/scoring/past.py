"""What scoring remembers of a finished run."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class Ending(StrEnum):
    """How a run ended, as far as can be told without an outcome."""

    CLEAN = "clean"
    DECLARED_ERRORS = "declared_errors"  # completed past errors listed in `expected_errors`
    ERRORS = "errors"  # completed past other errors
    DECLARED_FAILURE = "declared_failure"
    FAILURE = "failure"
    STOPPED = "stopped"  # by a person, which says nothing about the agent


FAILURES = (Ending.DECLARED_FAILURE, Ending.FAILURE)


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
