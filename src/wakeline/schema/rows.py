"""The plain tuples that the hot path uses in place of pydantic records."""

from typing import NamedTuple


class Tokens(NamedTuple):
    """One call's usage. `input` includes both cache counts, and `output` includes `reasoning`."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None

    @property
    def total(self) -> int:
        return (self.input or 0) + (self.output or 0)


class RunRow(NamedTuple):
    """A run as the store keeps it. Its totals include those of its children in the same process."""

    id: str
    parent_id: str | None
    root_id: str  # the outermost run in the same process
    ordinal: int  # its place among the siblings of the same name
    kind: str
    agent: str
    case_name: str | None
    version: str | None
    conversation_id: str | None
    user_id: str | None
    status: str
    reason: str | None
    trace_id: str | None  # of the latest attempt, in hex
    span_id: str | None
    started_ns: int
    ended_ns: int | None  # None while a process is working on it, also when it waits blocked
    seconds: float  # time at work, over all attempts
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost: float | None
    unpriced_calls: int  # what `cost` leaves out
    unmetered_calls: int  # what the token counts leave out
    model_calls: int
    tool_calls: int
    risk: float | None
    state: str  # JSON: `budget` (its fields), `assumed` ([cost, tokens]), `scores`, `continued_ns`
    # A write replaces the stored row only if its (attempt, revision) is greater. A run that was
    # made from ended spans has a negative revision: no process owns it.
    attempt: int
    revision: int
    labels: str | None = None  # JSON

    def row(self) -> "RunRow":
        """So that it can wait for the store in its run's place."""
        return self


class CheckpointRow(NamedTuple):
    """A run's latest checkpoint, with what a continued run needs to pick up from there."""

    run_id: str
    name: str | None
    state: str  # JSON
    position: str  # JSON: the approvals passed, and the children started by name
    created_ns: int
