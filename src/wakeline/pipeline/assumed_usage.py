"""What budgets count for a call whose usage or price is not known, before it and after it."""

from typing import NamedTuple

from wakeline._runtime.faults import contained, warn_once
from wakeline._runtime.state import runtime
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.pricing.charges import is_fee
from wakeline.pricing.prices import PriceBook
from wakeline.pricing.totals import Gap
from wakeline.schema.rows import Tokens

ASSUMED_OUTPUT_TOKENS = 1024  # for a request that sets no limit
ASSUMED_DOLLARS_PER_TOKEN = 10 / 1_000_000  # for a model with no price
ASSUMED_DOLLARS_PER_USE = 0.01  # for a hosted tool with no price


class Guess(NamedTuple):
    cost: float
    tokens: int
    priced: bool


def _counts_cost(call: CallRecord) -> bool:
    """A limit keeps the cost of every model call that it covers."""
    lineage = call.run.lineage if call.run else ()
    return bool(call.ticket) or any(run.budget and run.budget.cost is not None for run in lineage)


def guess(call: CallRecord) -> Guess | None:
    """Estimate a model call from its request and its text so far. None if nothing needs it."""
    if not call.ticket:
        for each in call.run.lineage if call.run else ():  # no generator: every call comes here
            if (budget := each.budget) and (budget.cost is not None or budget.tokens is not None):
                break
        else:
            return None
    asked, cost = Tokens(0, ASSUMED_OUTPUT_TOKENS), None
    with contained("estimating a call"):
        if call.estimate:
            asked = call.estimate()
            if asked.output is None and call.operation != "embeddings":
                asked = asked._replace(output=ASSUMED_OUTPUT_TOKENS)
        if call.delivered:
            # Never less than before, since the text does not show what the model thought.
            written = max(round(call.delivered), asked.output or 0)
            told = call.tokens if call.tokens and call.tokens.input is not None else asked
            asked = told._replace(output=written)
        if _counts_cost(call):
            cost = runtime.get(PriceBook).cost(
                call.provider, call.model, asked, call.price_extra, requested=call.name
            )
    assumed = asked.total * ASSUMED_DOLLARS_PER_TOKEN
    return Guess(assumed if cost is None else cost, asked.total, priced=cost is not None)


def in_place_of(call: CallRecord, gap: Gap) -> tuple[float, int] | None:
    """What budgets count for a finished call of unknown cost or usage, so that it is not free."""
    if (guessed := guess(call)) is None:
        return None
    if call.tokens is None or gap is Gap.NO_USAGE:
        warn_once(
            ("budget", "usage", call.model),
            "A call to %r did not report all its usage, so budgets count an estimate from its"
            " request and its streamed text.%s Budget(strict=True) stops the run instead.",
            call.model,
            " For chat streams set stream_usage=True." if call.operation == "chat" else "",
        )
        told = call.tokens.total if call.tokens else 0
        return max(0, guessed.cost - (call.cost or 0)), max(0, guessed.tokens - told)
    if call.left_out:
        warn_once(
            ("budget", "part", call.model),
            "No rate is known for %s of %r, so cost budgets count an estimate."
            " Budget(strict=True) stops the run instead.",
            ", ".join(call.left_out),
            call.model,
        )
        return sum(
            count * (ASSUMED_DOLLARS_PER_USE if is_fee(unit) else ASSUMED_DOLLARS_PER_TOKEN)
            for unit, count in call.left_out.items()
        ), 0
    if _counts_cost(call):
        warn_once(
            ("budget", "price", call.model),
            "%r has no known price, so cost budgets count $%g per million tokens for it."
            " Give its rates in instrument(prices=); Budget(strict=True) refuses it instead.",
            call.model,
            ASSUMED_DOLLARS_PER_TOKEN * 1_000_000,
        )
    return call.tokens.total * ASSUMED_DOLLARS_PER_TOKEN, 0


def add_unknown(run: LiveRun, assumed: tuple[float, int] = (0, 0)) -> None:
    """Make the totals partial for a request that has no call of its own."""
    with run.lock:
        for each in run.lineage:
            each.totals.add(None, None, Gap.NO_USAGE)
        hold(run, *assumed)


def add_lost_attempt(call: CallRecord) -> None:
    """An attempt's reply was lost, and it may be billed beside the retry that follows it."""
    if call.run:
        guessed = guess(call)
        add_unknown(call.run, (guessed.cost, guessed.tokens) if guessed else (0, 0))


def hold(run: LiveRun, cost: float, tokens: int) -> None:
    """Count against budgets what is not in the totals. The caller holds the lock."""
    for each in run.lineage:
        each.assumed_cost += cost
        each.assumed_tokens += tokens
