"""A quick way for what most content is: JSON data of modest size, with nothing in it to change."""

from math import isfinite
from typing import Any

from wakeline.content.copying import MAX_DEPTH, MAX_ITEMS, MAX_VALUES, VOCABULARY
from wakeline.content.credentials import masker_for, names_credential
from wakeline.content.media import may_hold_media

NOT_PLAIN: Any = object()
MAX_REMEMBERED = 20_000

# A conversation is sent again with each request, and only what is new in it needs searching.
_harmless_hashes: set[int] = set()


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
