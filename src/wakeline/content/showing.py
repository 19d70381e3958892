"""Copy a value for the person who must approve it, who learns nothing from a type's name."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from io import IOBase
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from wakeline.content import introspection, native_values, pickle_state
from wakeline.content.copying import MAX_ITEMS, Copier
from wakeline.content.credentials import MASK

MAX_OBJECT_DEPTH = 4  # of plain objects inside each other
# Their mappings, of headers or of a fetched row, are all in memory.
_IN_MEMORY = ("httpx", "requests.structures", "starlette.datastructures", "sqlalchemy.engine.row")


class Shower(Copier):
    __slots__ = ("_depth",)

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._depth = 0

    def _object(self, value: Any) -> Any:
        kind = type(value)
        name = kind.__name__
        if any("Secret" in base.__name__ for base in kind.__mro__):
            return MASK
        if pickle_state.is_client(kind):
            return f"<any {name}>"
        if (data := _data_of(value)) is not None:
            return self.copy(data)
        held = introspection.attributes_of(value)
        if not held and introspection.is_opaque(kind):
            if native_values.is_handle(value):
                return f"<any {name}>"
            return f"<{name}, which cannot be shown>"
        if self._depth >= MAX_OBJECT_DEPTH:
            return f"<{name}, nested too deep to show>"
        # A mapping's contents are private, and only its own code could list them.
        shows_all = issubclass(kind, Mapping)
        public = {key: item for key, item in held.items() if shows_all or not key.startswith("_")}
        self._depth += 1
        try:
            shown = self._mapping((public or held).items())
        finally:
            self._depth -= 1
        return {name: shown}


def _data_of(value: Any) -> Any:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    if (data := native_values.data_of(value)) is not None:
        return data
    if value is ...:
        return "..."
    if kind is re.Pattern:
        return value.pattern
    if native_values.is_row(kind):
        return dict(zip(value.keys(), value, strict=True))
    if issubclass(kind, type | FunctionType | MethodType | BuiltinFunctionType):
        return ".".join(filter(None, (value.__module__, value.__qualname__)))
    if issubclass(kind, BaseException):
        return {kind.__name__: vars(BaseException)["args"].__get__(value)}
    if issubclass(kind, Mapping) and kind.__module__.startswith(_IN_MEMORY):
        return dict(value)
    if kind.__module__ == "sqlalchemy.engine.row":
        return dict(value._mapping)
    if package in ("numpy", "pandas"):
        return _table(value)
    # These hold their whole text, and `str` only puts it together.
    is_url = "url" in kind.__name__.lower() or kind.__name__.endswith("Dsn")
    if package == "ipaddress" or (is_url and package.startswith(("pydantic", "httpx", "yarl"))):
        return str(value)
    if package in sys.stdlib_module_names:
        if issubclass(kind, IOBase) and hasattr(value, "name"):
            return {"file": value.name}
        if pickle_state.has_hooks(kind) and not introspection.attributes_of(value):
            with suppress(TypeError):
                return {kind.__name__: pickle_state.as_pickled(value)[1:]}
    return None


def _table(value: Any) -> Any:
    start = value[: MAX_ITEMS + 1] if getattr(value, "ndim", 0) else value
    if hasattr(start, "columns"):
        return start.to_dict("split")
    return start.tolist() if hasattr(start, "tolist") else str(start)
