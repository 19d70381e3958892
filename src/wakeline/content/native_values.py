"""Objects whose state is in C: which are data that can be read, and which are only handles."""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from wakeline.content.introspection import defined, runs_own_code

_VALUES: type = type({}.values())
# Their types are parts of the interpreter, or stand for something outside the process.
_HANDLE_MODULES = (
    *("_thread", "weakref", "_weakref", "_contextvars", "_asyncio", "_queue", "_abc"),
    *("ssl", "_ssl", "select", "typing", "types"),
)
_HANDLE_METHODS = ("close", "acquire", "__get__", "__call__")


def data_of(value: Any) -> Any:
    """The data of a built-in object that neither its attributes nor `pickle` give, or None."""
    kind = type(value)
    if issubclass(kind, _VALUES):
        return list(value)
    if kind is os.DirEntry:
        return value.path
    if kind is re.Match:
        return {"pattern": value.re, "string": value.string, "spans": value.regs}
    return None


def is_row(kind: type) -> bool:
    return (sqlite := sys.modules.get("sqlite3")) is not None and kind is sqlite.Row


def is_handle(value: Any) -> bool:
    """A lock, a socket or the like is how a call is made, and not what it asks for."""
    kind = type(value)
    if issubclass(kind, Iterator):
        # A database's cursor is a connection until it has rows to give.
        is_cursor = defined(kind, "execute") and defined(kind, "description")
        is_cursor = is_cursor and not runs_own_code(kind, "description", "__getattribute__")
        return bool(is_cursor) and value.description is None
    return (
        any(base.__module__ in _HANDLE_MODULES for base in kind.__mro__)
        or kind.__module__ == "builtins"
        or any(defined(kind, method) for method in _HANDLE_METHODS)
    )
