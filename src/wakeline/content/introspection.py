"""What can be read from an object without running its code or using it up.

Properties, `__getattr__`, `__iter__` and their like may query a database or advance a stream. So
values are read from where Python stores them: the instance's dict, its slots, and the built-in
container that it extends.
"""

import dataclasses
import gc
import struct
import sys
from collections import ChainMap, OrderedDict, deque
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from functools import lru_cache
from numbers import Number
from pathlib import PurePath
from types import (
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any
from uuid import UUID

NOT_LOADED = "[not loaded]"  # stands for a field that only the object's own code could give

# Values that `str` spells in full
_SPELLED = (date, time, timedelta, Number, PurePath, UUID, range)
_CONTAINERS = (list, tuple, deque, set, frozenset)
_SETTINGS = ("os", "configparser")  # their mappings are all in memory


def defined(kind: type, name: str) -> Any:
    """A class's attribute as it was written, or None."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def runs_own_code(kind: type, *names: str, trusted: Collection[str] = ()) -> bool:
    """Whether any of these is Python code from outside the standard library and `trusted`."""
    for name in names:
        found = defined(kind, name)
        found = found.fget if type(found) is property else found
        if type(found) is FunctionType:
            package = found.__globals__.get("__name__", "").partition(".")[0]
            if package not in sys.stdlib_module_names and package not in trusted:
                return True
    return False


def is_proxy(kind: type) -> bool:
    """It claims the class of another object, which even `isinstance` would make it fetch."""
    return defined(kind, "__class__") is not vars(object)["__class__"]


def attributes_of(value: object) -> dict[str, Any]:
    """What is in its dict and its slots now."""
    kind: type = type(value)
    own, slots = _storage(kind)
    if own is not None and not slots:  # asking for the dict would make one where there is none
        return dict(object.__getstate__(value) or ())  # type: ignore[call-overload,no-any-return]
    held = {} if own is None else dict.copy(own.__get__(value))
    for name, slot in slots:
        with suppress(AttributeError):
            held[name] = slot.__get__(value)
    return held


@lru_cache(maxsize=512)
def _storage(kind: type) -> tuple[Any, list[tuple[str, Any]]]:
    own, slots = None, []
    for base in kind.__mro__:
        members = vars(base)
        # A proxy that is written in C answers with its target's dict.
        forwards = type(members.get("__getattribute__")) is WrapperDescriptorType and is_proxy(base)
        found = members.get("__dict__")
        if type(found) in (GetSetDescriptorType, MemberDescriptorType) and not forwards:
            own = own or found
        if "__slots__" in members:
            slots += [each for each in members.items() if type(each[1]) is MemberDescriptorType]
    return own, slots


def is_opaque(kind: type) -> bool:
    """Whether it is larger than its attributes need, and so has state in C."""
    pointers = len(_storage(kind)[1]) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + pointers * struct.calcsize("P")


def text_of(value: Any) -> str | None:
    """A date, number, path or id as text, or None for any other object."""
    kind: type = type(value)
    if not _is_spelled(kind):
        return None
    return value.isoformat() if issubclass(kind, date | time) else str(value)


@lru_cache(maxsize=512)
def _is_spelled(kind: type) -> bool:
    # These hold their whole value from the start. Anything can register as a number.
    if not issubclass(kind, Number):
        return issubclass(kind, _SPELLED)
    return not runs_own_code(kind, "__str__", "__repr__")


def fields_of(value: Any, *, hidden: bool) -> dict[str, Any] | None:
    """The fields of a record, or None for any other object.

    `hidden` includes those that its author keeps out of its `repr` or its dumps.
    """
    kind = type(value)
    if kind is SimpleNamespace:
        return dict(vars(value))
    if hasattr(kind, "__dataclass_fields__"):
        names = [field.name for field in dataclasses.fields(kind) if hidden or field.repr]
    elif declared := getattr(kind, "__pydantic_fields__", None):
        held = attributes_of(value)
        names = [name for name, f in declared.items() if hidden or (f.repr and not f.exclude)]
        found = {name: held[name] for name in names if name in held}
        return found | (held.get("__pydantic_extra__") or {})
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__ if hidden or field.repr]
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return dict(zip(kind._fields, tuple.__iter__(value), strict=False))
    else:
        return None
    held = attributes_of(value)
    return {name: held[name] if name in held else _unset(kind, name) for name in names}


def _unset(kind: type, name: str) -> Any:
    default = defined(kind, name)
    if default is None or type(default) is MemberDescriptorType:
        return NOT_LOADED if runs_own_code(kind, "__getattr__", "__getattribute__") else None
    return NOT_LOADED if hasattr(type(default), "__get__") else default


def row_key(value: object) -> list[object] | None:
    """The primary key of a stored row of SQLAlchemy or Django, or None for any other object."""
    kind: Any = type(value)
    if kind.__module__ == "django.utils.functional":  # as `request.user` is
        loaded = attributes_of(value).get("_wrapped")
        return None if loaded is None else row_key(loaded)
    if defined(kind, "_sa_class_manager") is not None:
        key = getattr(attributes_of(value).get("_sa_instance_state"), "identity", None)
        return list(key) if key else None
    if any(base.__module__ == "django.db.models.base" for base in kind.__mro__):
        key = attributes_of(value).get(kind._meta.pk.attname)
        return None if key is None else [key]
    return None


def pairs_of(value: Any) -> Collection[tuple[Any, Any]] | None:
    """The items of a mapping, or None if it is none or only its own code could give them."""
    kind = type(value)
    if issubclass(kind, dict):
        return OrderedDict.items(value) if issubclass(kind, OrderedDict) else dict.items(value)
    if kind is MappingProxyType:
        return pairs_of(gc.get_referents(value)[0])
    if not issubclass(kind, Mapping):
        return None
    if is_native(kind) or kind.__module__ in _SETTINGS:
        return list(value.items())
    held = [each for each in attributes_of(value).values() if each is not None]
    if len(held) != 1:
        return None
    if issubclass(kind, ChainMap):
        layers = [pairs_of(layer) for layer in reversed(held[0])]
        if any(layer is None for layer in layers):
            return None
        return {key: item for layer in layers for key, item in layer or ()}.items()
    # All that it holds is a dict, as with a `UserDict`.
    return pairs_of(held[0]) if issubclass(type(held[0]), dict) else None


def items_of(value: Any) -> Collection[Any] | None:
    """The same for a list, a tuple, a deque or a set."""
    kind = type(value)
    if kind in _CONTAINERS:
        return value  # type: ignore[no-any-return]
    for base in _CONTAINERS:
        if issubclass(kind, base):
            return list(base.__iter__(value))
    return value if issubclass(kind, Set) and is_native(kind) else None


def is_native(kind: type) -> bool:
    return type(defined(kind, "__iter__")) is WrapperDescriptorType and not is_proxy(kind)


def is_loaded(value: object) -> bool:
    """Whether a serialiser can read all of it, and load or use up nothing."""
    waiting: list[Any] = [value]
    seen: dict[int, object] = {}  # it keeps each alive, so that no id comes round again
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if value is NOT_LOADED or issubclass(kind, Iterator) or is_proxy(kind):
            return False
        if value is None or issubclass(kind, str | int | float) or id(value) in seen:
            continue
        seen[id(value)] = value
        if (fields := fields_of(value, hidden=True)) is not None:
            waiting += fields.values()
        elif runs_own_code(kind, "__iter__", "__getitem__", "__getattr__", "__getattribute__"):
            return False
        elif (inside := pairs_of(value) or items_of(value)) is not None:
            waiting += inside
        elif issubclass(kind, Mapping) and pairs_of(value) is None:
            return False
    return True
