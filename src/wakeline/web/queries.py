"""Read what people put in an address or a form."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, tzinfo
from urllib.parse import unquote

from starlette.requests import Request

from wakeline.schema.errors import ConfigurationError
from wakeline.schema.times import time_zone


def number_in(request: Request, name: str, default: int, most: int) -> int:
    typed = request.query_params.get(name, "").strip() or str(default)
    if not (typed.isdecimal() and len(typed) < 20 and 1 <= int(typed) <= most):
        raise ConfigurationError(f"{name} is a whole number from 1 to {most:,}, not {typed!r}")
    return int(typed)


def zone_of(request: Request) -> tzinfo:
    """The reader's, which the script leaves in a cookie."""
    with suppress(ConfigurationError):
        return time_zone(unquote(request.cookies.get("wakeline-zone", "UTC")))
    return UTC


def labels_in(request: Request) -> dict[str, str]:
    return pairs(request.query_params.getlist("label"))


def pairs(typed: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in filter(str.strip, typed):
        name, _, value = (part.strip() for part in each.partition("="))
        if not (name and value) or found.setdefault(name, value) != value:
            raise ConfigurationError(f"write NAME=VALUE, once for each name, not {each!r}")
    return found
