"""Read requests and replies, whose fields may be missing, null, a sentinel or of a wrong type."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

Fields = Mapping[str, Any]
NOTHING: Fields = MappingProxyType({})
_LISTS, _NUMBERS = (list, tuple), (int, float)  # `list | tuple` would be built on each use


def fields(value: Any) -> Fields:
    """The fields of a mapping or of a client's model. Anything else has none."""
    if type(value) is dict:
        return value
    if value is None:
        return NOTHING
    if (extra := getattr(value, "__pydantic_extra__", NOTHING)) is not NOTHING:
        return {**value.__dict__, **extra} if extra else value.__dict__
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", NOTHING)


def items(value: object) -> Sequence[Any]:
    """A list's items. An iterator has none: reading it would take them from the request."""
    return value if isinstance(value, _LISTS) else ()


def each(value: object) -> list[Fields]:
    return list(map(fields, items(value)))


def word(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def count(value: object) -> int | None:
    if type(value) is int:
        return value if 0 <= value < 2**53 else None
    return count(int(value)) if type(value) is float and value.is_integer() else None


def number(value: object) -> float | None:
    return float(value) if isinstance(value, _NUMBERS) else None


def integer(value: object) -> int | None:
    return value if type(value) is int and abs(value) < 2**63 else None


def words(value: object) -> tuple[str, ...] | None:
    listed = (value,) if isinstance(value, str) else items(value)
    return tuple(item for item in listed if isinstance(item, str)) or None


def plus(base: int | None, *more: int | None) -> int | None:
    """A sum that is unknown when its main term is."""
    return None if base is None else base + sum(filter(None, more))
