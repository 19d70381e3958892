"""Read `log=` and `WAKELINE_LOG` in each of the forms that they take."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeAlias

from wakeline.events.subscribe import check_subscriber
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.logs import DRAINS, LEVELS, MODES, Log

LogOption: TypeAlias = Log | str | bool | Mapping[str, Any] | Callable[[dict[str, Any]], object]

_FIELDS = [field.name for field in fields(Log)]
_FIELD_OF = {
    **dict.fromkeys(MODES, "mode"),
    **dict.fromkeys((*LEVELS, "warn"), "level"),
    **dict.fromkeys(DRAINS, "drain"),
}


def parse(option: LogOption) -> Log:
    if isinstance(option, bool):
        return Log("dev" if option else "quiet")
    if isinstance(option, str):
        option = _from_text(option)
    if isinstance(option, Mapping):
        option = _from_fields(option)
    if not isinstance(option, Log):
        if not callable(option):
            raise ConfigurationError(
                f"log= takes a mode ({', '.join(MODES)}) or a wakeline.Log, not {option!r}"
            )
        option = Log(drain=option)
    if callable(option.drain):
        check_subscriber(option.drain, "A log drain")
    return option


def _from_fields(given: Mapping[str, Any]) -> Log:
    for name in given:
        if name not in _FIELDS:
            raise ConfigurationError(f"{name!r} is not a log option: use {', '.join(_FIELDS)}")
    implied = "prod" if given.get("drain", "console") != "console" or "path" in given else "dev"
    return Log(**{"mode": implied, **given})


def _from_text(text: str) -> dict[str, str]:
    """Read `dev`, `prod,debug,sqlite` or `mode=prod, path=logs/agent.jsonl`."""
    given: dict[str, str] = {}
    for part in text.split(","):
        name, equals, value = part.partition("=")
        pairs = [(name.strip().lower(), value.strip())] if equals else map(_named, part.split())
        for field, chosen in pairs:
            if given.setdefault(field, chosen) != chosen:
                raise ConfigurationError(f"{text!r} gives the log's {field} twice")
    return given or {"mode": "quiet"}


def _named(word: str) -> tuple[str, str]:
    if field := _FIELD_OF.get(word.lower()):
        return field, word
    raise ConfigurationError(
        f"{word!r} is not a log mode ({', '.join(MODES)}), level ({', '.join(LEVELS)}) "
        f"or drain ({', '.join(DRAINS)})"
    )
