"""Read what people put in an address or a form."""

from contextlib import suppress
from datetime import UTC, tzinfo
from urllib.parse import unquote

from starlette.requests import Request

from wakeline.schema.errors import ConfigurationError
from wakeline.schema.labels import pairs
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
    given = filter(str.strip, request.query_params.getlist("label"))
    return pairs(given, "a label", split=False) or {}  # a link has a stored value as it is
