"""Turn a value into what may be recorded: copied, redacted, masked, then cut to size."""

import marshal
from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from typing import Any

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.content.copying import MAX_DEPTH, MAX_ITEMS, MAX_VALUES, VOCABULARY, WITHHELD, Copier
from wakeline.content.credentials import masker_for, names_credential
from wakeline.content.shortening import SHORTENED, SMALLEST, encode, may_hold_media, shorten

MAX_LENGTH = 256 * 1024  # characters of one value's JSON

NOT_PLAIN: Any = object()
MAX_REMEMBERED = 20_000

# A conversation is sent again with each request, and only what is new in it needs searching.
_harmless_hashes: set[int] = set()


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


def shown(value: object) -> Any:
    """The same for a person who must judge it: a plain object gives what it holds, too."""
    from wakeline.content.showing import Shower

    return _prepare(value, MAX_LENGTH, Shower)[0]


def render_text(text: str) -> str:
    """The same for an attribute that is plain text, such as an exception's message."""
    limit, text = _attribute_limit(), str(redacted(text))
    return text if len(text) <= limit else text[: max(limit - len(SHORTENED), 0)] + SHORTENED


def _attribute_limit() -> int:
    limit = settings.max_attribute_length
    return MAX_LENGTH if limit is None else min(limit, MAX_LENGTH)


def _prepare(value: object, limit: int, copier: type[Copier] = Copier) -> tuple[Any, str]:
    with contained("recording content"):
        data = copy_if_plain(value, limit) if settings.redact is None else NOT_PLAIN
        if data is NOT_PLAIN:
            # Strings are read well past the limit, so that masking sees what the cut would split.
            data = copier(settings.redact, limit + 1024).copy(value)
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


def copy_if_plain(value: object, most_characters: int) -> Any:
    """A copy of `value`, if a `Copier` and the masks would leave it as it is. Else `NOT_PLAIN`."""
    root: list[Any] = [value]
    names: set[Any] = set()
    texts: list[str] = []
    level: list[Any] = [root]
    room = MAX_VALUES
    # Level by level, since a function call for each value is most of what a `Copier` costs.
    for _ in range(MAX_DEPTH):
        below = []
        for holder in level:
            if type(holder) is dict:
                names.update(holder)
                entries: Any = holder.items()
            else:
                entries = enumerate(holder)
            for place, item in entries:
                if (kind := type(item)) is str:
                    texts.append(item)
                elif kind is dict or kind is list:
                    room -= (size := len(item))
                    if size > MAX_ITEMS or room < 0:
                        return NOT_PLAIN
                    holder[place] = item = item.copy()
                    below.append(item)
                elif not _is_plain_scalar(item):
                    return NOT_PLAIN
        if not below:
            return root[0] if _are_harmless(names, texts, most_characters) else NOT_PLAIN
        level = below
    return NOT_PLAIN


def _is_plain_scalar(value: object) -> bool:
    if type(value) is int:
        return value.bit_length() < 64
    return value is None or type(value) is bool or (type(value) is float and isfinite(value))


def _are_harmless(names: set[Any], texts: list[str], most_characters: int) -> bool:
    for name in names - VOCABULARY:
        if type(name) is not str or names_credential(name):
            return False
        texts.append(name)
    if sum(map(len, texts)) > most_characters:
        return False
    unseen = [text for text in texts if hash(text) not in _harmless_hashes]
    if unseen and not _hide_nothing("\n" + "\n".join(unseen)):
        return False
    if len(_harmless_hashes) > MAX_REMEMBERED:
        _harmless_hashes.clear()
    _harmless_hashes.update(map(hash, unseen))
    return True


def _hide_nothing(lines: str) -> bool:
    if may_hold_media(lines):
        return False
    if not lines.isascii() and lines.encode(errors="replace").decode() != lines:  # a lone surrogate
        return False
    mask = masker_for(lines)
    return mask is None or mask(lines) == lines
