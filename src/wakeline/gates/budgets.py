"""Budget arithmetic: what is spent, what is in flight, and what cannot be known."""

from typing import Any, NamedTuple

from wakeline._runtime.faults import contained, warn_once
from wakeline._runtime.settings import settings
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.enums import Kind
from wakeline.schema.errors import BudgetExceeded
from wakeline.schema.limits import Budget
from wakeline.schema.rows import Tokens

ASSUMED_OUTPUT_TOKENS = 1024  # for a request that sets no limit
ASSUMED_DOLLARS_PER_TOKEN = 10 / 1_000_000  # for a model with no price
ROUNDING = 1e-12  # ten dimes, summed as floats, fall short of a dollar


class Guess(NamedTuple):
    cost: float
    tokens: int
    priced: bool


class Overrun(NamedTuple):
    run: LiveRun
    error: BudgetExceeded
    data: dict[str, Any]


def _metered(run: LiveRun) -> bool:
    return any(
        each.budget and (each.budget.cost is not None or each.budget.tokens is not None)
        for each in run.lineage
    )


def guess(call: CallRecord) -> Guess | None:
    """Estimate a model call from its request. None where no budget needs it."""
    if call.run is None or not _metered(call.run):
        return None
    asked, cost = Tokens(0, ASSUMED_OUTPUT_TOKENS), None
    with contained("estimating a call"):
        if call.estimate:
            asked = call.estimate()
            if asked.output is None and call.operation != "embeddings":
                asked = asked._replace(output=ASSUMED_OUTPUT_TOKENS)
        if any(run.budget and run.budget.cost is not None for run in call.run.lineage):
            cost = settings.prices.cost(
                call.provider, call.model, asked, call.price_extra, requested=call.name
            )
    assumed = asked.total * ASSUMED_DOLLARS_PER_TOKEN
    return Guess(assumed if cost is None else cost, asked.total, priced=cost is not None)


def overrun(call: CallRecord, guessed: Guess | None, replaying: bool) -> Overrun | None:
    """The outermost budget that leaves no room for `call`. The caller holds the lock."""
    for run in reversed(call.run.lineage if call.run else ()):
        if run.budget and (found := _first_overrun(run, run.budget, call, guessed, replaying)):
            limit, used, detail = found
            allowed = getattr(run.budget, limit)
            show = "${:.6g}".format if limit == "cost" else "{:.6g}".format
            message = (
                f"{run.agent} ran out of its {limit} budget: "
                f"{show(used)} used of {show(allowed)}{detail}"
            )
            error = BudgetExceeded(message, run_id=run.id, limit=limit)
            return Overrun(run, error, {"limit": limit, "allowed": allowed, "used": used})
    return None


def _first_overrun(
    run: LiveRun, budget: Budget, call: CallRecord, guessed: Guess | None, replaying: bool
) -> tuple[str, float, str] | None:
    totals, is_model = run.totals, call.kind is Kind.MODEL
    if is_model and budget.model_calls is not None and totals.model_calls >= budget.model_calls:
        return "model_calls", totals.model_calls, ""
    is_new_tool = call.kind is Kind.TOOL and not (call.counted or replaying)
    if is_new_tool and budget.tool_calls is not None and totals.tool_calls >= budget.tool_calls:
        return "tool_calls", totals.tool_calls, ""
    if isinstance(budget.seconds, int | float) and run.seconds >= budget.seconds:
        return "seconds", run.seconds, ""
    if budget.risk is not None and (risk := run.scores.risk_score) and risk >= budget.risk:
        return "risk", risk, ""

    dollars = (totals.known_cost or 0) + run.assumed_cost
    tokens = totals.tokens.total + run.assumed_tokens
    for limit, allowed, spent, reserved, unknown in (
        ("cost", budget.cost, dollars, run.reserved_cost, totals.unpriced_calls),
        ("tokens", budget.tokens, tokens, run.reserved_tokens, totals.unmetered_calls),
    ):
        if allowed is None:
            continue
        if spent >= allowed - ROUNDING and (is_model or spent):
            return limit, spent, ", with estimates for calls of unknown size" if unknown else ""
        if is_model and run.reserved_calls and spent + reserved >= allowed - ROUNDING:
            return limit, spent, f", and {run.reserved_calls} calls in flight may use the rest"
        if budget.strict and unknown:
            return limit, spent, f", but it is strict and an earlier call's {limit} went unknown"
    if budget.strict and budget.cost is not None and guessed and not guessed.priced:
        return "cost", dollars, f", but it is strict and {call.name} has no price (see prices=)"
    return None


def reserve(call: CallRecord, guessed: Guess) -> None:
    if call.run:
        root = call.run.root
        cost = max(guessed.cost, root.largest_cost)
        _hold(call, call.run, (cost, max(guessed.tokens, root.largest_call_tokens)), 1)


def release(call: CallRecord) -> None:
    if call.run and call.reserved:
        _hold(call, call.run, call.reserved, -1)


def _hold(call: CallRecord, run: LiveRun, reserved: tuple[float, int], sign: int) -> None:
    """All or nothing, also if a signal handler raises on the way."""
    before = [(r, r.reserved_calls, r.reserved_cost, r.reserved_tokens) for r in run.lineage]
    try:
        for each in run.lineage:
            each.reserved_calls += sign
            each.reserved_cost += sign * reserved[0]
            each.reserved_tokens += sign * reserved[1]
        call.reserved = reserved if sign > 0 else None
    except BaseException:
        for each, calls, cost, tokens in before:
            each.reserved_calls, each.reserved_cost, each.reserved_tokens = calls, cost, tokens
        raise


def stand_in(call: CallRecord) -> tuple[float, int] | None:
    """What budgets count for a finished call of unknown cost or usage, so that it is not free."""
    known = call.cost is not None and call.usage_is_whole
    if known or call.run is None or (guessed := guess(call)) is None:
        return None
    if call.tokens is None or not call.usage_is_whole:
        warn_once(
            ("budget", "usage", call.model),
            "A call to %r did not report all its usage, so budgets count an estimate from its"
            " request. For chat streams set stream_usage=True; Budget(strict=True) stops the run"
            " instead.",
            call.model,
        )
        told = call.tokens.total if call.tokens else 0
        return max(0, guessed.cost - (call.cost or 0)), max(0, guessed.tokens - told)
    if any(run.budget and run.budget.cost is not None for run in call.run.lineage):
        warn_once(
            ("budget", "price", call.model),
            "%r has no known price, so cost budgets count $%g per million tokens for it."
            " Give its rates in instrument(prices=); Budget(strict=True) refuses it instead.",
            call.model,
            ASSUMED_DOLLARS_PER_TOKEN * 1_000_000,
        )
    return call.tokens.total * ASSUMED_DOLLARS_PER_TOKEN, 0


def settle(run: LiveRun, call: CallRecord, assumed: tuple[float, int] | None) -> None:
    """Learn from a finished model call. The caller holds the lock."""
    run.root.largest_cost = max(run.root.largest_cost, call.cost or 0)
    if call.tokens:
        run.root.largest_call_tokens = max(run.root.largest_call_tokens, call.tokens.total)
    if assumed:
        for each in run.lineage:
            each.assumed_cost += assumed[0]
            each.assumed_tokens += assumed[1]
