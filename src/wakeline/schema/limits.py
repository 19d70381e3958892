"""What a programmer declares about a run or a tool: its budget, expectations and approval rule."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral, Number
from typing import Any

from wakeline.schema.durations import typed_seconds
from wakeline.schema.errors import ConfigurationError

Duration = float | timedelta | str
YES, NO = ("true", "1", "yes", "on"), ("false", "0", "no", "off")


def flag(name: str, value: object, *, default: bool = False) -> bool:
    """It may come as text from a variable, and `"false"` must not count as true."""
    if value is None:
        return default
    if (word := str(value).strip().lower()) not in YES + NO:
        raise ConfigurationError(f"{name} must be true or false, not {value!r}")
    return word in YES


def amount(name: str, value: object, *, most: float = math.inf, whole: bool = False) -> float:
    """Return `value` if it is a number from 0 to `most`, else raise an error that names it."""
    if not isinstance(value, int | float | complex) and isinstance(value, Number):
        number: Any = value  # a Decimal, or one of numpy's
        value = int(number) if isinstance(value, Integral) else float(number)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
        bounds = "0 or more" if most == math.inf else f"from 0 to {most:g}"
        raise ConfigurationError(f"{name} must be a number, {bounds}, not {value!r}")
    if whole and value % 1 != 0:
        raise ConfigurationError(f"{name} must be a whole number, not {value!r}")
    return value


def seconds(name: str, value: object) -> float:
    if isinstance(value, str):
        if (length := typed_seconds(value)) is None:
            problem = f"{name} needs a unit, as in 90s, 15m, 12h or 7d, not {value!r}"
            raise ConfigurationError(problem)
        return length
    return amount(name, value.total_seconds() if isinstance(value, timedelta) else value)


def _check(record: object, *, counts: tuple[str, ...] = (), shares: tuple[str, ...] = ()) -> None:
    for field in (*counts, *shares):
        if (value := getattr(record, field)) is not None:
            name, is_count = f"{type(record).__name__}({field}=)", field in counts
            value = amount(name, value, most=math.inf if is_count else 1, whole=is_count)
            object.__setattr__(record, field, int(value) if is_count else value)


def _to_seconds(record: object, field: str) -> None:
    if (value := getattr(record, field)) is not None:
        object.__setattr__(record, field, seconds(f"{type(record).__name__}({field}=)", value))


@dataclass(frozen=True)
class Budget:
    """Limits on a run and all its children. A call past one raises `BudgetExceeded`.

    A call's cost and tokens are known only when it ends, so the last one can overshoot.

    Args:
        cost: US dollars.
        tokens: Input and output together.
        seconds: Time at work, without waits for a person: a number, a `timedelta` or `"5m"`.
        model_calls: A request with its client's retries is one call.
        tool_calls: Calls of all tools together.
        risk: Stop when the run's live risk, from 0 to 1, reaches this.
        strict: Refuse a call whose cost or tokens cannot be known, rather than estimate them.
        shared: Children in other processes draw on its cost, tokens and calls too.
    """

    cost: float | None = None
    tokens: int | None = None
    seconds: Duration | None = None
    model_calls: int | None = None
    tool_calls: int | None = None
    risk: float | None = None
    strict: bool = False
    shared: bool = False

    def __post_init__(self) -> None:
        _check(self, counts=("tokens", "model_calls", "tool_calls"), shares=("risk",))
        _to_seconds(self, "seconds")
        object.__setattr__(self, "shared", flag("Budget(shared=)", self.shared))
        if self.cost is not None:
            object.__setattr__(self, "cost", amount("Budget(cost=)", self.cost))


@dataclass(frozen=True)
class Expect:
    """What a normal run takes, in `steps`, `seconds` and `tokens`. Risk rises past them.

    It stops nothing. A `Budget` does.
    """

    steps: int | None = None
    seconds: Duration | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        _check(self, counts=("steps", "tokens"))
        _to_seconds(self, "seconds")


@dataclass(frozen=True)
class Approval:
    """When a tool must ask first. A duration is seconds, a `timedelta` or text such as `"15m"`.

    Args:
        when: Gets the call's arguments by name, and returns whether to ask. If it raises, the call
            asks. By default, every call does.
        wait: How long the call waits for a decision before it raises `ApprovalRequired`.
        expires: How long the request stays open. After that, the call is denied.
        until_trust: Stop asking while this version's confirmed trust, from 0 to 1, is this high and
            the run's risk is not high.
    """

    when: Callable[[Mapping[str, Any]], object] | None = None
    wait: Duration = 0
    expires: Duration = timedelta(hours=24)
    until_trust: float | None = None

    def __post_init__(self) -> None:
        if self.when is not None and not callable(self.when):
            raise ConfigurationError(f"Approval(when=) must be a function, not {self.when!r}")
        _check(self, shares=("until_trust",))
        for field in ("wait", "expires"):
            object.__setattr__(self, field, seconds(f"Approval({field}=)", getattr(self, field)))
