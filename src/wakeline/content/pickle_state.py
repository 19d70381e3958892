"""What an object would give `pickle`, without letting it load or change anything.

A class's pickling hooks say which of its state is its value, and leave out the caches and counters
that differ in each process. But a hook may also fetch: a queryset's runs its query. So one that is
written in Python gets a stand-in, with the object's attributes and none of its methods.
"""

import copy
import copyreg
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any, NoReturn

from wakeline._runtime.interrupts import pass_on
from wakeline.content.introspection import attributes_of, defined, is_opaque, runs_own_code

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
_CLIENT_SUFFIXES = ("Client", "Session", "Connection", "Engine", "Pool", "Logger")
# Their hooks fetch nothing, and their attributes hold caches that differ between equal values.
_IN_MEMORY = ("numpy", "pandas")


class Sealed:
    """An attribute that a hook may keep or drop, but not call or read from."""

    __slots__ = ("sealed",)

    def __init__(self, value: object) -> None:
        self.sealed = value


class _Withheld(BaseException):
    """Not an `Exception`, or a hook could put a default in the place of part of the value."""


class _Absent:
    """Stands for a method or a property."""

    def __get__(self, *_: object) -> NoReturn:
        raise _Withheld


def is_client(kind: type) -> bool:
    """A client is how a call is made, not what it asks for, and differs in each process."""
    return any(base.__name__.endswith(_CLIENT_SUFFIXES) for base in kind.__mro__) and any(
        hasattr(kind, method) for method in ("close", "aclose", "dispose", "log")
    )


def has_hooks(kind: type) -> bool:
    """As tables and other extension types do. Their attributes do not show their contents."""
    if kind in copyreg.dispatch_table or (is_opaque(kind) and defined(kind, "__getnewargs__")):
        return True
    return any(defined(kind, hook) is not defined(object, hook) for hook in _HOOKS)


def as_pickled(value: object) -> Any:
    """Runs the hooks on the object itself. Raises `TypeError` if it cannot be pickled."""
    kind: Any = type(value)
    try:
        return kind.__reduce_ex__(value, 4)[:3]
    except TypeError:
        if kind not in copyreg.dispatch_table:
            raise
        return copyreg.dispatch_table[kind](value)[:3]


def reduced(value: object) -> Any:
    """Raises `TypeError` if it cannot be pickled, and `LookupError` if a hook needs its methods."""
    kind: Any = type(value)
    if not runs_own_code(kind, *_HOOKS, trusted=_IN_MEMORY):
        return as_pickled(value)
    if not is_opaque(kind):
        stand_in = _stand_in_for(kind)()
        vars(stand_in).update({name: _lent(item) for name, item in attributes_of(value).items()})
        try:
            return stand_in.__reduce_ex__(4)[:3]
        except (Exception, _Withheld) as error:
            pass_on()
            raise LookupError from error
    for base in kind.__mro__[:-1]:
        if "__reduce__" in vars(base) and not runs_own_code(base, "__reduce__"):
            return vars(base)["__reduce__"](value)[:3], attributes_of(value)
    raise LookupError


def _lent(value: Any) -> Any:
    kind = type(value)
    if kind in (dict, list, set):
        return copy.copy(value)
    if issubclass(kind, Iterator | FunctionType | MethodType) or is_client(kind):
        return Sealed(value)
    return value


@lru_cache(maxsize=128)
def _stand_in_for(kind: type) -> type:
    members: dict[str, object] = {}
    for base in reversed(kind.__mro__[:-1]):
        for name, member in vars(base).items():
            if name in (*_HOOKS, "__getnewargs__", "__getnewargs_ex__"):
                members[name] = member
            elif type(member) is MemberDescriptorType:  # a slot, which is lent as an attribute
                continue
            elif name == "__getattr__" or not name.startswith("__"):
                members[name] = _Absent() if hasattr(type(member), "__get__") else member
    stand_in = type(kind.__name__, (), {"__class__": property(lambda _: kind)})
    stand_in.__qualname__ = kind.__qualname__
    for name, member in members.items():  # afterwards, or each would get `__set_name__` again
        setattr(stand_in, name, member)
    return stand_in
