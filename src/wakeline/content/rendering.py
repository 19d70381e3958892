"""Turn a value into what may be recorded: copied, redacted, masked, then cut to size."""

import marshal
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.content.copying import WITHHELD, Copier
from wakeline.content.credentials import masker_for
from wakeline.content.plain import NOT_PLAIN, copy_if_plain
from wakeline.content.shortening import SHORTENED, SMALLEST, encode, shorten

MAX_LENGTH = 256 * 1024  # characters of one value's JSON


def render(value: object) -> str:
    """Valid JSON for a span attribute. It never raises, and never changes or consumes `value`."""
    limit = _attribute_limit()
    if limit < SMALLEST:
        return '""'
    return _prepare(value, limit)[1]


def render_recurring(value: Any) -> str:
    """The same for what comes unchanged with every request, as the definitions of tools do."""
    limit = _attribute_limit()
    try:
        snapshot = marshal.dumps(value)  # exact, quick, and refuses all but built-in types
    except ValueError:
        return render(value)
    # A hook may answer differently each time.
    if settings.redact is not None or len(snapshot) > limit:
        return render(value)
    return _render_snapshot(snapshot, limit)


@lru_cache(maxsize=32)
def _render_snapshot(snapshot: bytes, _limit: int) -> str:
    return render(marshal.loads(snapshot))


def redacted(value: object) -> Any:
    """The same as data, for the store, where the limit on attributes does not apply."""
    return _prepare(value, MAX_LENGTH)[0]


def render_text(text: str) -> str:
    """The same for an attribute that is plain text, such as an exception's message."""
    limit, text = _attribute_limit(), str(redacted(text))
    return text if len(text) <= limit else text[: max(limit - len(SHORTENED), 0)] + SHORTENED


def _attribute_limit() -> int:
    limit = settings.max_attribute_length
    return MAX_LENGTH if limit is None else min(limit, MAX_LENGTH)


def _prepare(value: object, limit: int) -> tuple[Any, str]:
    with contained("recording content"):
        data = copy_if_plain(value, limit) if settings.redact is None else NOT_PLAIN
        if data is NOT_PLAIN:
            # Strings are read well past the limit, so that masking sees what the cut would split.
            data = Copier(settings.redact, limit + 1024).copy(value)
            if mask := masker_for(encode(data)):
                data = _map_strings(data, mask)
        text = encode(data)
        if len(text) > limit:
            data = shorten(data, limit)
            text = encode(data)
        return data, text
    return WITHHELD, f'"{WITHHELD}"'


def _map_strings(data: Any, change: Callable[[str], str]) -> Any:
    kind = type(data)
    if kind is str:
        return change(data)
    if kind is dict:
        return {change(name): _map_strings(value, change) for name, value in data.items()}
    if kind is list:
        return [_map_strings(item, change) for item in data]
    return data
