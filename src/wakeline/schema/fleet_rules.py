"""Limits and kill switches as the gates hold them: checked, plain and quick to match."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple

from wakeline.schema import labels
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import Budget, amount

MAX_NAME_LENGTH = 256
MAX_AMOUNT = 10**15
QUANTITIES = ("cost", "tokens", "model_calls", "tool_calls")

_OWN_KEYS = {"agent", "user_id"}
_NOT_KEYS = labels.RESERVED - _OWN_KEYS
# Around a model's name: `openai/`, or Bedrock's `us.anthropic.`; then dates, revisions and tags
_SELLER = r"(?:.*/)?(?:[a-z][a-z0-9-]*[a-z]\.|ai21\.){0,2}"
_SNAPSHOT = r"(?:[-@](?:\d{3,8}|\d\d-\d\d(?:\d\d)?|v\d+|latest)|:\w+|\[\d+m\])*"


class Caller(NamedTuple):
    """Whose call it is."""

    agents: Sequence[str]  # the runs around it in any process, innermost first
    user_id: str | None
    labels: Mapping[str, str]

    def value(self, key: str) -> str | None:
        if key == "agent":
            return self.agents[0] if self.agents else None
        return self.user_id if key == "user_id" else self.labels.get(key)

    def matches(self, where: Mapping[str, str]) -> bool:
        """An agent answers for the runs inside it, or it could get round a rule by delegating."""
        return all(
            value.casefold() in map(str.casefold, self.agents)
            if key == "agent"
            else self.value(key) == value
            for key, value in where.items()
        )


class LimitRule(NamedTuple):
    name: str
    per: str
    cost: float | None = None
    tokens: int | None = None
    model_calls: int | None = None
    tool_calls: int | None = None
    each: str | None = None
    where: Mapping[str, str] = labels.EMPTY
    timezone: str = "UTC"
    on_outage: str = "refuse"

    def quantities(self, kind: str) -> list[str]:
        """Those that it limits, of what a call of this kind uses."""
        used = {"model": QUANTITIES[:3], "tool": QUANTITIES[3:]}.get(kind, ())
        return [quantity for quantity in used if getattr(self, quantity) is not None]

    def key_of(self, caller: Caller) -> str | None:
        return caller.value(self.each) if self.each else None

    def window(self, now: float) -> tuple[int, int]:
        """The start and the end of the hour, day or month that holds `now`, in Unix seconds."""
        local = datetime.fromtimestamp(int(now), zone(self.timezone))
        if self.per == "hour":  # by elapsed time, so an hour that the clocks repeat is two
            start = int(now) - local.minute * 60 - local.second
            return start, start + 3600
        first = local.date() if self.per == "day" else local.date().replace(day=1)
        after = (
            first + timedelta(1) if self.per == "day" else (first + timedelta(31)).replace(day=1)
        )
        start, end = (
            int(datetime.combine(day, time(), local.tzinfo).timestamp()) for day in (first, after)
        )
        return start, end


class SharedBudget(LimitRule):
    """A `Budget(shared=True)`, as a limit whose one window never ends."""

    run_id: str
    agent: str
    strict: bool

    @classmethod
    def of(cls, run_id: str, agent: str, budget: Budget) -> "SharedBudget":
        amounts = {quantity: getattr(budget, quantity) for quantity in QUANTITIES}
        rule = cls(f"\0run {run_id}", "run", **amounts)  # no limit has such a name
        rule.run_id, rule.agent, rule.strict = run_id, agent, budget.strict
        return rule

    def window(self, now: float) -> tuple[int, int]:
        return 0, 2**36


class SwitchRule(NamedTuple):
    id: str
    kind: str  # agent, tool or model
    name: str
    where: Mapping[str, str]
    reason: str | None
    by: str | None
    disabled_ns: int

    def names(self, name: str) -> bool:
        return stands_for(self.kind, self.name, name)

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}" + (f" for {said(self.where)}" if self.where else "")


def stands_for(kind: str, own: str, name: str) -> bool:
    """A model's name also stands for it under a provider's prefix, and for its snapshots."""
    own, name = own.casefold(), name.casefold()
    if kind != "model":
        return own == name
    before, found, after = name.rpartition(own)
    return bool(found and re.fullmatch(_SELLER, before) and re.fullmatch(_SNAPSHOT, after))


def said(where: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in where.items())


def zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def clock_time(moment: datetime, timezone: str) -> str:
    return f"{moment.astimezone(zone(timezone)):%Y-%m-%d %H:%M %Z}"


def limit_rule(name: object, options: Mapping[str, Any]) -> LimitRule:
    """Raises `ConfigurationError` for the first option that is wrong."""
    given = {key: check(key, value) for key, value in options.items() if value is not None}
    if "per" not in given:
        raise ConfigurationError("per is missing: say whether it is for an hour, a day or a month")
    if given.keys().isdisjoint(QUANTITIES):
        raise ConfigurationError(f"a limit needs at least one of {', '.join(QUANTITIES)}")
    return LimitRule(checked_name("a limit's name", name), **given)


def check(option: str, value: Any) -> Any:
    """One option of a limit, in its stored form."""
    match option:
        case "per":
            return _one_of(option, value, ("hour", "day", "month"))
        case "on_outage":
            return _one_of(option, value, ("refuse", "allow"))
        case "each":
            return _key(option, value)
        case "where":
            return checked_where(value)
        case "timezone":
            return _zone_name(value)
        case "cost":
            return float(amount(option, value, most=MAX_AMOUNT))
    return int(amount(option, value, most=MAX_AMOUNT, whole=True))


def checked_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name.strip()) <= MAX_NAME_LENGTH:
        raise ConfigurationError(f"{what} must be 1 to {MAX_NAME_LENGTH} characters, not {name!r}")
    if name.strip() == "*":
        raise ConfigurationError(f"{what} cannot be '*': there are no wildcards, so name each one")
    return name.strip()


def checked_where(where: object) -> Mapping[str, str]:
    if where is None:
        return labels.EMPTY
    if not isinstance(where, Mapping):
        raise ConfigurationError(f'where must look like {{"tenant": "acme"}}, not {where!r}')
    for key, value in where.items():
        # Left out, None would widen the rule to everyone. As text, a list would match nobody.
        if value is None or isinstance(value, list | tuple | set | Mapping):
            raise ConfigurationError(f"where needs one value for {key!r}, not {value!r}")
        if isinstance(value, str) and value.strip() == "*":
            raise ConfigurationError(
                f"where has no wildcards: leave {key!r} out to cover all its values. A limit's"
                " `each` gives every one its own allowance"
            )
    return labels.checked({_key("where", key): value for key, value in where.items()}, _NOT_KEYS)


def typed_where(typed: Iterable[str] | None, what: str) -> dict[str, str] | None:
    found = labels.pairs(typed, what)
    if empty := [key for key, value in (found or {}).items() if not value]:
        raise ConfigurationError(f"{what} takes NAME=VALUE: give {empty[0]} a value")
    return found


def _key(option: str, key: object) -> str:
    try:
        [name] = labels.checked({key.strip() if isinstance(key, str) else 0: ""}, _NOT_KEYS)
    except ConfigurationError:
        problem = f'{option} takes "agent", "user_id" or the name of a label, not {key!r}'
        raise ConfigurationError(problem) from None
    # As the name of a label, `Agent` would make a rule that covers no call.
    own = name.lower().replace("-", "_")
    return own if own in _OWN_KEYS else name


def _one_of(option: str, value: object, words: tuple[str, ...]) -> str:
    if (word := str(value).strip().lower()) not in words:
        raise ConfigurationError(f"{option} must be one of {', '.join(words)}, not {value!r}")
    return word


def _zone_name(value: object) -> str:
    typed = str(value).strip().replace(" ", "_").lower()
    if typed == "utc":
        return "UTC"
    from zoneinfo import available_timezones

    # `localtime` would be another zone on each machine.
    for name in available_timezones() - {"localtime"}:
        if name.lower() == typed:
            return name
    raise ConfigurationError(f"timezone must be a name such as Europe/Berlin, not {value!r}")
