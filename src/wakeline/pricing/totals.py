"""What calls have used in all, and what that sum leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from wakeline.schema import attributes as attr
from wakeline.schema.enums import ExecutionStatus
from wakeline.schema.rows import RunRow, Tokens

_REFUSED = (ExecutionStatus.FAILED, ExecutionStatus.STOPPED)


class Gap(StrEnum):
    NO_USAGE = "no_usage"
    NO_PRICE = "no_price"


def gap_of(
    status: str,
    operation: str,
    tokens: Tokens | None,
    cost: float | None,
    replied: bool,
    left_out: object = None,
) -> Gap | None:
    """What is not known of a finished model call's bill. `left_out` is what `cost` lacks."""
    if tokens is None:
        # A request that was refused before any reply used nothing.
        return None if status in _REFUSED and not replied else Gap.NO_USAGE
    # A stream that was cut short may have told its input, but not its output.
    if tokens.input is None or (tokens.output is None and operation != "embeddings"):
        return Gap.NO_USAGE
    return Gap.NO_PRICE if cost is None or left_out else None


def gap_of_span(
    status: str, attributes: Mapping[str, Any], tokens: Tokens, cost: float | None
) -> Gap | None:
    """The same, from a model call's stored span."""
    return gap_of(
        status,
        attributes.get(attr.OPERATION, ""),
        None if tokens == Tokens() else tokens,
        cost,
        attr.TIME_TO_FIRST_CHUNK in attributes or attr.USAGE_UNKNOWN in attributes,
        attributes.get(attr.COST_LEAVES_OUT),
    )


@dataclass(slots=True, eq=False, repr=False)
class Totals:
    """Sums stay `None` until a call reports a figure, so that unknown never reads as zero."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    known_cost: float | None = None
    ended_unpriced: int = 0
    ended_unmetered: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    ended_calls: int = 0  # those of the model calls that are no longer open
    is_final: bool = False  # the run has ended, so a call that is still open is a gap

    @classmethod
    def from_row(cls, row: RunRow) -> "Totals":
        return cls(
            row.input_tokens or None,
            row.output_tokens or None,
            row.cache_read_tokens,
            row.cache_write_tokens,
            row.reasoning_tokens,
            row.cost or None,
            row.unpriced_calls,
            row.unmetered_calls,
            row.model_calls,
            row.tool_calls,
            ended_calls=row.model_calls,
        )

    def add(self, tokens: Tokens | None, cost: float | None, gap: Gap | None) -> None:
        if gap:
            self.ended_unpriced += 1
            self.ended_unmetered += gap is Gap.NO_USAGE
        if cost is not None:
            self.known_cost = (self.known_cost or 0.0) + cost
        if tokens is None:
            return
        sent, received, read, written, reasoning = tokens
        if sent is not None:
            self.input = (self.input or 0) + sent
        if received is not None:
            self.output = (self.output or 0) + received
        if read is not None:
            self.cache_read = (self.cache_read or 0) + read
        if written is not None:
            self.cache_write = (self.cache_write or 0) + written
        if reasoning is not None:
            self.reasoning = (self.reasoning or 0) + reasoning

    @property
    def unpriced_calls(self) -> int:
        if self.is_final and self.model_calls > self.ended_calls:
            return self.ended_unpriced + self.model_calls - self.ended_calls
        return self.ended_unpriced

    @property
    def unmetered_calls(self) -> int:
        if self.is_final and self.model_calls > self.ended_calls:
            return self.ended_unmetered + self.model_calls - self.ended_calls
        return self.ended_unmetered

    @property
    def tokens(self) -> Tokens:
        is_known = self.input is not None and self.output is not None
        nothing = 0 if is_known or not self.unmetered_calls else None
        return Tokens(
            nothing if self.input is None else self.input,
            nothing if self.output is None else self.output,
            self.cache_read,
            self.cache_write,
            self.reasoning,
        )

    @property
    def cost(self) -> float | None:
        return 0.0 if self.known_cost is None and not self.unpriced_calls else self.known_cost
