"""What a run and its children have used."""

from dataclasses import dataclass

from wakeline.schema.rows import RunRow, Tokens


def _add(total: int | None, part: int | None) -> int | None:
    return total if part is None else (total or 0) + part


@dataclass(slots=True)
class Totals:
    """Sums stay `None` until a call reports a figure, so that unknown never reads as zero."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    known_cost: float | None = None
    unpriced_calls: int = 0
    unmetered_calls: int = 0
    model_calls: int = 0
    tool_calls: int = 0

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
        )

    def add(self, tokens: Tokens | None, cost: float | None, *, whole: bool) -> None:
        """`whole` is false when some of the call's usage is unknown."""
        self.unpriced_calls += cost is None or not whole
        self.unmetered_calls += not whole
        if cost is not None:
            self.known_cost = (self.known_cost or 0.0) + cost
        if tokens is None:
            return
        self.input = _add(self.input, tokens.input)
        self.output = _add(self.output, tokens.output)
        self.cache_read = _add(self.cache_read, tokens.cache_read)
        self.cache_write = _add(self.cache_write, tokens.cache_write)
        self.reasoning = _add(self.reasoning, tokens.reasoning)

    @property
    def tokens(self) -> Tokens:
        nothing = None if self.unmetered_calls else 0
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
