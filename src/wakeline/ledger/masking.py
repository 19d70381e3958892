"""Keeps secrets out of the states that callers report, and finds the settings that changed."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from wakeline._runtime.interrupts import pass_on
from wakeline.content import redacted
from wakeline.content.copying import MAX_DEPTH, MAX_ITEMS
from wakeline.content.credentials import MASK, masker_for, names_credential
from wakeline.schema.changes import FieldChange

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORDS = frozenset({"secret", "password", "passwd", "pass", "pwd", "salt", "pepper"})
_HARMLESS_KEYS = frozenset({"sort", "primary", "foreign", "partition", "cache", "public", "hot"})


def names_secret(name: str) -> bool:
    """Wider than for telemetry: among settings, `STRIPE_KEY` and `DB_PASS` are secrets too."""
    words = [word.lower() for word in _WORD.findall(name)]
    is_key = len(words) > 1 and words[-1] == "key" and words[-2] not in _HARMLESS_KEYS
    return is_key or names_credential(name) or not _SECRET_WORDS.isdisjoint(words)


def mask_text(text: str) -> str:
    mask = masker_for(text)
    return mask(text) if mask else text


def mask_state(value: object) -> Any:
    """The value as bounded JSON data, without its secrets."""
    return _mask_names(redacted(value))


def mask_setting(name: str, value: object) -> Any:
    if value is None or isinstance(value, bool) or not names_secret(name):
        return mask_state(value)
    return MASK


def changed_fields(before: object, after: object) -> tuple[FieldChange, ...]:
    """Compares the real values, so that a secret that was replaced shows as changed."""
    old, new = ({} if state is None else state for state in (before, after))
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return ()
    return tuple(islice(_compare(old, new, ()), MAX_ITEMS))


def _compare(
    old: Mapping[Any, Any], new: Mapping[Any, Any], above: tuple[str, ...]
) -> Iterator[FieldChange]:
    for key in {**old, **new}:
        path, before, after = (*above, str(key)), old.get(key), new.get(key)
        if key in old and key in new and _same(before, after):
            continue
        if isinstance(before, Mapping) and isinstance(after, Mapping) and len(path) < MAX_DEPTH:
            yield from _compare(before, after, path)
            continue
        guard = next(filter(names_secret, path), "")
        yield FieldChange(
            name=redacted(".".join(path)),
            kind="added" if key not in old else "changed" if key in new else "removed",
            before=mask_setting(guard, before),
            after=mask_setting(guard, after),
        )


def _same(one: object, other: object) -> bool:
    try:
        return one is other or (
            isinstance(one, bool) == isinstance(other, bool) and bool(one == other)
        )
    except Exception:  # an array has no single answer, and a cycle none at all
        pass_on()
        return False


def _mask_names(data: Any, name: str = "") -> Any:
    if data is not None and not isinstance(data, bool) and names_secret(name):
        return MASK
    if isinstance(data, dict):
        return {key: _mask_names(value, key) for key, value in data.items()}
    return [_mask_names(item) for item in data] if isinstance(data, list) else data
