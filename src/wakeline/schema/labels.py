"""Labels: the user's own names and values on runs, spans, events and approvals."""

import json
import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any
from unicodedata import category, normalize

from wakeline.schema.attributes import LABEL_PREFIX
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.frozen import FrozenDict, shortened

MAX_LABELS = 32
MAX_VALUE_LENGTH = 256
EMPTY = FrozenDict()
# Limits, switches and cost tables take these beside the names of labels.
RESERVED = frozenset(
    {"agent", "user_id", "conversation_id", "version", "model", "provider", "day", "month"}
)

# Many scripts write vowels as marks, which `\w` leaves out. `_is_name` checks those.
_NAME = re.compile(r"[^\W\d](?:[\w.-]|[^\w\x00-\x7f]){0,63}")


def as_text(value: object) -> str:
    """The one form of a value in labels, `where` and filters, whether it is given or typed."""
    text = str(value.value if isinstance(value, Enum) else value)
    return word if (word := text.lower()) in ("true", "false") else text


def checked(given: object, reserved: frozenset[str] = RESERVED) -> FrozenDict:
    """Values become text, and one that is None is left out."""
    if not isinstance(given, Mapping):
        raise ConfigurationError(f'labels must look like {{"tenant": "acme"}}, not {given!r}')
    labels = {}
    for name, value in given.items():
        if not _is_name(name):
            raise ConfigurationError(
                f"{name!r} cannot name a label: start with a letter, and use up to 64 letters,"
                " digits, '_', '.' and '-'"
            )
        if name in reserved:
            raise ConfigurationError(f"{name!r} is a key of wakeline's own: rename that label")
        if value is not None:
            text = str(value) if name == "user_id" else as_text(value)  # as `context` has each
            # It is not cut, since two tenants would then share their limits.
            if len(text) > MAX_VALUE_LENGTH:
                raise ConfigurationError(
                    f"the label {name!r} has {len(text):,} characters; the limit is"
                    f" {MAX_VALUE_LENGTH}. Use an id in its place"
                )
            labels[normalize("NFC", name)] = shortened(text)
    return within_limit(labels)


def _is_name(name: object) -> bool:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        return False
    return name.isascii() or all(each in "_.-" or category(each)[0] in "LMN" for each in name)


def pairs(
    typed: Iterable[str] | None, what: str, *, strip: bool = True, split: bool = True
) -> dict[str, str] | None:
    """From texts such as `tenant=acme` or, with `split`, `tenant=acme,plan=free`.

    Without `strip`, a value is taken as it is, with its spaces and commas.
    """
    found: dict[str, str] = {}
    for each in (p for text in typed or () for p in (_split(text) if strip and split else [text])):
        name, equals, value = each.partition("=")
        name, value = name.strip(), value.strip() if strip else value
        if not (name and equals) or found.setdefault(name, value) != value:
            raise ConfigurationError(f"{what} takes NAME=VALUE, once for each name, not {each!r}")
    return found or None


def _split(text: str) -> list[str]:
    """A comma within a value stays, as in `firm=Acme, Inc` and `dn=cn=ann,ou=sales`."""
    parts = re.split(rf",(?=\s*{_NAME.pattern}\s*=)", text)
    return parts if all(part.count("=") == 1 for part in parts) else [text]


def within_limit(labels: Mapping[str, str]) -> FrozenDict:
    if len(labels) > MAX_LABELS:
        raise ConfigurationError(
            f"there are {len(labels)} labels here; the limit is {MAX_LABELS}. Leave some out"
        )
    return FrozenDict(labels)


def merged(outer: FrozenDict, inner: FrozenDict) -> FrozenDict:
    return (
        FrozenDict({**outer, **inner}) if outer and inner and outer is not inner else inner or outer
    )


def of_span(attributes: Mapping[str, Any]) -> FrozenDict:
    found = [
        (name.removeprefix(LABEL_PREFIX), as_text(value)[:MAX_VALUE_LENGTH])
        for name, value in attributes.items()
        if name.startswith(LABEL_PREFIX)
    ]
    return FrozenDict(found[:MAX_LABELS]) if found else EMPTY


def encode(labels: Mapping[str, str]) -> str | None:
    return json.dumps(labels, sort_keys=True) if labels else None


def decode(stored: str | None) -> FrozenDict:
    return FrozenDict(json.loads(stored)) if stored else EMPTY
