"""Budget arithmetic: whether what is spent and in flight leaves room for a call."""

from collections.abc import Callable
from typing import Any, NamedTuple

from wakeline._runtime.faults import contained
from wakeline.pipeline.assumed_usage import Guess
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.enums import Kind
from wakeline.schema.errors import BudgetExceeded
from wakeline.schema.limits import Budget

ROUNDING = 1e-12  # ten dimes, summed as floats, fall short of a dollar

# Each ends streams of a run that hold reservations: those that have given their finish reason and
# their usage, and, at more cost, those that nothing refers to.
end_answered: list[Callable[[LiveRun | None], None]] = []
end_dropped: list[Callable[[LiveRun], None]] = []


class Overrun(NamedTuple):
    run: LiveRun
    error: BudgetExceeded
    data: dict[str, Any]
    is_reserved: bool  # there is room, but calls in flight hold it


class _Reached(NamedTuple):
    limit: str
    used: float
    detail: str = ""
    is_reserved: bool = False


def overrun(call: CallRecord, guessed: Guess | None, replaying: bool) -> Overrun | None:
    """The outermost budget that leaves no room for `call`. The caller holds the lock."""
    for run in reversed(call.run.lineage if call.run else ()):
        if run.budget and (found := _first_overrun(run, run.budget, call, guessed, replaying)):
            limit, used, detail, is_reserved = found
            allowed = getattr(run.budget, limit)
            show = "${:.6g}".format if limit == "cost" else "{:.6g}".format
            message = (
                f"{run.agent} ran out of its {limit} budget: "
                f"{show(used)} used of {show(allowed)}{detail}. To allow more, change its Budget"
            )
            error = BudgetExceeded(message, run_id=run.id, limit=limit)
            data = {"limit": limit, "allowed": allowed, "used": used}
            return Overrun(run, error, data, is_reserved)
    return None


def make_room(run: LiveRun, call: CallRecord, guessed: Guess) -> None:
    """Reclaim reservations, if they would refuse `call`. The caller does not hold the lock."""
    for reclaim in (*end_answered, *end_dropped):
        with run.lock:
            found = None if run.stops else overrun(call, guessed, replaying=False)
        if found is None or not found.is_reserved:
            return
        with contained("reclaiming reservations"):
            reclaim(run.root)


def make_room_in_limits(run: LiveRun | None) -> None:
    """A limit's refusal is recorded as it is found, so this comes before each of its checks."""
    with contained("reclaiming reservations"):
        for reclaim in end_answered:
            reclaim(run.root if run else None)


def _first_overrun(
    run: LiveRun, budget: Budget, call: CallRecord, guessed: Guess | None, replaying: bool
) -> _Reached | None:
    totals, is_model = run.totals, call.kind is Kind.MODEL
    if is_model and budget.model_calls is not None and totals.model_calls >= budget.model_calls:
        return _Reached("model_calls", totals.model_calls)
    is_new_tool = call.kind is Kind.TOOL and not (call.counted or replaying)
    if is_new_tool and budget.tool_calls is not None and totals.tool_calls >= budget.tool_calls:
        return _Reached("tool_calls", totals.tool_calls)
    if isinstance(budget.seconds, int | float) and run.seconds >= budget.seconds:
        return _Reached("seconds", run.seconds)
    if budget.risk is not None and (risk := run.scores.live_risk) and risk >= budget.risk:
        return _Reached("risk", risk)

    dollars = (totals.known_cost or 0) + run.assumed_cost
    tokens = totals.tokens.total + run.assumed_tokens
    for limit, allowed, spent, reserved, unknown in (
        ("cost", budget.cost, dollars, run.reserved_cost, totals.unpriced_calls),
        ("tokens", budget.tokens, tokens, run.reserved_tokens, totals.unmetered_calls),
    ):
        if allowed is None:
            continue
        if spent >= allowed - ROUNDING and (is_model or spent):
            detail = ", with estimates for calls of unknown size" if unknown else ""
            return _Reached(limit, spent, detail)
        if is_model and run.reserved_calls and spent + reserved >= allowed - ROUNDING:
            detail = f", and {run.reserved_calls} calls in flight may use the rest"
            return _Reached(limit, spent, detail, is_reserved=True)
        if budget.strict and unknown:
            detail = f", but it is strict and an earlier call's {limit} went unknown"
            return _Reached(limit, spent, detail)
    if budget.strict and budget.cost is not None and guessed and not guessed.priced:
        detail = f", but it is strict and {call.name} has no price (see prices=)"
        return _Reached("cost", dollars, detail)
    return None


def reserve(run: LiveRun, call: CallRecord, guessed: Guess) -> None:
    """A call may be as large as the run's largest so far. The caller holds the lock."""
    cost, tokens = run.root.largest_cost, run.root.largest_call_tokens
    run.reserve(call, (max(guessed.cost, cost), max(guessed.tokens, tokens)))
