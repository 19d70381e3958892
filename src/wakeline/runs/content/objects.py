"""What can be read from an object without running its code or using it up."""

import dataclasses
from datetime import date, time, timedelta
from numbers import Number
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

# Values that `str` spells in full
SPELLED = (date, time, timedelta, Number, PurePath, UUID, range)


def spell(value: object) -> str:
    return value.isoformat() if isinstance(value, date | time) else str(value)


def fields_of(value: Any, *, hidden: bool) -> dict[str, Any] | None:
    """The fields of a record, or None for any other object.

    `hidden` includes those that its author keeps out of its `repr` or its dumps.
    """
    kind = type(value)
    if (declared := getattr(kind, "__pydantic_fields__", None)) and not _is_dataclass(kind):
        held = vars(value)
        names = [name for name, f in declared.items() if hidden or (f.repr and not f.exclude)]
        found = {name: held[name] for name in names if name in held}
        return found | (value.__pydantic_extra__ or {})
    if _is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(value) if hidden or field.repr]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__ if hidden or field.repr]
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        names = kind._fields
    elif kind is SimpleNamespace:
        return dict(vars(value))
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def _is_dataclass(kind: type) -> bool:
    return hasattr(kind, "__dataclass_fields__")
