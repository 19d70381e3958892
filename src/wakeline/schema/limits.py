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
    """Limits on a run and all its children. `cost` is in US dollars.

    With `strict`, a call whose cost or tokens cannot be known is refused, not estimated.
    With `shared`, children in other processes draw on its cost, tokens and calls too.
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
        if self.cost is not None:
            object.__setattr__(self, "cost", amount("Budget(cost=)", self.cost))


@dataclass(frozen=True)
class Expect:
    """What a normal run takes. Risk rises as a run strays from it."""

    steps: int | None = None
    seconds: Duration | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        _check(self, counts=("steps", "tokens"))
        _to_seconds(self, "seconds")


@dataclass(frozen=True)
class Approval:
    """When a tool must ask first.

    `when` gets the call's arguments by name. `wait` is how long the call waits for a decision
    before it raises `ApprovalRequired`, and `expires` how long the request stays open.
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
