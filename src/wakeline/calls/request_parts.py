"""The requests that the wire sees inside a `wakeline.model` block, which stays one call."""

from collections.abc import Callable

from wakeline._runtime.state import runtime
from wakeline.gates import admission
from wakeline.pipeline import assumed_usage
from wakeline.pipeline.records import CallRecord
from wakeline.pricing.prices import PriceBook
from wakeline.pricing.totals import Gap, Totals
from wakeline.schema import attributes as attr
from wakeline.schema.rows import Tokens


class Parts:
    def __init__(self, block: CallRecord) -> None:
        self._block = block
        self._open: dict[CallRecord, Callable[[], None]] = {}  # each with what ends it
        self._totals = Totals()  # of those that may be billed
        self._last: CallRecord | None = None
        self._held_cost, self._held_tokens = 0.0, 0

    def admit(self, part: CallRecord, end: Callable[[], None]) -> None:
        block = self._block
        # A block may hold a loop. And an instrumentor's span has passed no gate.
        if block.run and (self._totals.model_calls or getattr(block, "observed", False)):
            block.run.withdraw(block)
            if block.ticket:
                block.ticket.release()
            admission.admit(block)
        else:
            admission.check_stops(block)
        part.provider, part.run = block.provider or part.provider, block.run
        self._open[part] = end

    def add(self, part: CallRecord) -> None:
        block = self._block
        if self._open.pop(part, None) is None:
            return
        if part.tokens:
            part.cost, part.left_out = runtime.get(PriceBook).bill(
                part.provider, part.model, part.tokens, part.price_extra, requested=block.name
            )
        if (gap := part.gap) is None and part.tokens is None:  # it was refused
            if not self._totals.model_calls:
                self._last = part
            return
        self._last = part
        self._totals.add(part.tokens, part.cost, gap)
        self._totals.model_calls += 1
        # Until the block ends, its requests count against budgets as estimates do.
        cost, tokens = part.cost, part.tokens.total if part.tokens else 0
        if gap is Gap.NO_USAGE and (guessed := assumed_usage.guess(part)):
            cost, tokens = guessed.cost, guessed.tokens
        self._hold(
            tokens * assumed_usage.ASSUMED_DOLLARS_PER_TOKEN if cost is None else cost, tokens
        )

    def fill_in(self) -> CallRecord | None:
        """Give the block what it has left out. Returns the request that it takes content from."""
        for end in list(self._open.values()):
            end()
        self._hold(-self._held_cost, -self._held_tokens)
        block, last = self._block, self._last
        if last is None:
            return None
        if self._totals.model_calls:
            if not block.billable:  # a patched client took the bill, but not for these requests
                block.billable, block.tokens = True, None
            self._fill_usage(last)
        if last.provider and not block.provider:
            block.provider = block.attributes[attr.PROVIDER] = last.provider
        block.response_model = block.response_model or last.response_model
        if block.first_chunk_seconds is None:
            block.first_chunk_seconds = last.first_chunk_seconds
        said = {**last.request, **last.attributes}
        if block.gap is not Gap.NO_USAGE and block.tokens:
            said.pop(attr.USAGE_UNKNOWN, None)
        block.attributes = said | block.attributes
        return last

    def _fill_usage(self, last: CallRecord) -> None:
        block, totals, stated = self._block, self._totals, self._block.tokens
        seen = totals.tokens._replace(input=totals.input)
        if totals.unmetered_calls:
            seen = seen._replace(output=None)  # which marks the call as not fully known
        tokens = _merged(stated or Tokens(), seen)
        if tokens.input is None and tokens.output is None:
            return
        block.tokens, block.estimate = tokens, block.estimate or last.estimate
        if stated:  # its price goes by what the block says, where that is enough
            block.cost = runtime.get(PriceBook).cost(block.provider, block.name, tokens)
            if totals.model_calls > 1 and seen.total > tokens.total and block.run:
                # It states less than its requests were billed for, such as the last of them.
                rest = max((totals.known_cost or 0) - (block.cost or 0), 0)
                assumed_usage.add_unknown(block.run, (rest, seen.total - tokens.total))
        if block.cost is None and tokens == seen and totals.known_cost is not None:
            if totals.unpriced_calls > totals.unmetered_calls and block.run:
                assumed_usage.add_unknown(block.run)
            block.cost = totals.known_cost
        if last.price_extra and not block.price_extra:
            block.price_extra = type(last.price_extra)(last.price_extra.url)

    def _hold(self, cost: float, tokens: int) -> None:
        if run := self._block.run:
            with run.lock:
                self._held_cost += cost
                self._held_tokens += tokens
                assumed_usage.hold(run, cost, tokens)


def _merged(stated: Tokens, seen: Tokens) -> Tokens:
    """The wire's share of a count, such as cached tokens, holds only for the wire's own count."""
    if stated.input not in (None, seen.input):
        seen = seen._replace(cache_read=None, cache_write=None)
    if stated.output not in (None, seen.output):
        seen = seen._replace(reasoning=None)
    return Tokens._make(b if a is None else a for a, b in zip(stated, seen, strict=True))
