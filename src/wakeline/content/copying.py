"""Copy any value into JSON data, within bounds, leaving the value as it was."""

import math
from collections.abc import Callable, Collection
from enum import Enum
from itertools import islice
from typing import Any

from wakeline._runtime.faults import warn_once
from wakeline._runtime.interrupts import pass_on
from wakeline.content.credentials import MASK, names_credential
from wakeline.content.introspection import attributes_of, fields_of, items_of, pairs_of, text_of
from wakeline.content.shortening import SHORTENED, gap, placeholder, without_media

MAX_DEPTH = 32
MAX_ITEMS = 2_000  # of one list or mapping
MAX_VALUES = 20_000
MAX_CHARACTERS = 4_000_000  # past these, only the start of each string is read
MAX_SEARCHED = 200_000_000  # characters searched for media

WITHHELD = "[withheld]"

# The hook reads this far past a cut, so that it sees the whole of what the cut would split.
_MARGIN = 256

# The fixed words of the message format. They hold nothing private, and a hook that rewrote them
# would break the format.
VOCABULARY = frozenset(
    {"role", "parts", "name", "finish_reason", "type", "content", "id", "arguments", "response"}
    | {"modality", "mime_type", "uri", "file_id", "description", "parameters"}
    | {"system", "developer", "user", "assistant", "tool", "function"}
    | {"text", "reasoning", "tool_call", "tool_call_response", "blob", "file"}
    | {"server_tool_call", "server_tool_call_response", "image", "audio", "video", "document"}
    | {"stop", "length", "content_filter", "error"}
)


class Copier:
    """Makes one copy. No string in it is much longer than `longest`."""

    __slots__ = ("_characters", "_hook", "_longest", "_open", "_searched", "_values")

    def __init__(self, hook: Callable[[str], str] | None, longest: int) -> None:
        self._hook = hook
        self._longest = longest
        self._values = MAX_VALUES
        self._characters = MAX_CHARACTERS
        self._searched = 0
        self._open: list[int] = []  # the containers that the copy is inside

    def copy(self, value: Any, name: str = "") -> Any:
        kind = type(value)
        if kind is str:
            return self.text(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() < 2000 else "<int>"
        if kind is float:
            return value if math.isfinite(value) else str(value)

        inside = self._open
        if id(value) in inside:
            return "[circular]"
        if len(inside) >= MAX_DEPTH or (self._values < 0 and kind is not list):
            return SHORTENED
        inside.append(id(value))
        try:
            if kind is dict:
                return self._mapping(value.items(), name)
            return self._items(value) if kind is list else self._other(value)
        except Exception:  # the object's own code failed, or another thread changed it
            pass_on()
            return f"<{kind.__name__}>"
        finally:
            inside.pop()

    def text(self, text: str) -> str:
        if len(text) < 30:
            if text in VOCABULARY:
                return text
        else:
            self._searched += len(text)
            if self._searched > MAX_SEARCHED:
                return SHORTENED
            text = without_media(text)
            longest = self._longest if self._characters > 0 else _MARGIN
            self._characters -= min(len(text), longest)
            if len(text) > longest + _MARGIN:
                start = self._redact(text[: longest + _MARGIN])
                return start if start is WITHHELD else start[:-_MARGIN] + SHORTENED
        return text if self._hook is None and text.isascii() else self._redact(text)

    def _redact(self, text: str) -> str:
        try:
            if self._hook is not None:
                text = self._hook(text)
            return str.encode(text, errors="replace").decode()  # exporters refuse lone surrogates
        except Exception as error:
            pass_on()
            message = "wakeline withheld content: `redact` raised %s or did not return a string"
            warn_once(("redact", type(error)), message, type(error).__name__)
            return WITHHELD

    def _mapping(self, pairs: Collection[tuple[Any, Any]], name: str = "") -> dict[str, Any]:
        size = len(pairs)
        self._values -= min(size, MAX_ITEMS)
        copied: dict[str, Any] = {}
        for key, value in pairs if size <= MAX_ITEMS else islice(pairs, MAX_ITEMS):
            if type(key) is str and key in VOCABULARY:
                copied[key] = self.text(value) if type(value) is str else self.copy(value)
                continue
            label = str(self.copy(key))
            if label in copied:  # the hook, or the spelling, made two keys alike
                label = f"{label} ({len(copied) + 1})"
            if _is_credential(key, value) and not (name == "properties" and _is_schema(value)):
                copied[label] = MASK
            else:
                copied[label] = self.copy(value, label)
        if size > MAX_ITEMS:
            copied[SHORTENED] = True
        return copied

    def _items(self, items: Collection[Any]) -> list[Any]:
        if len(items) <= MAX_ITEMS:
            return self._each(items)
        if isinstance(items, list | tuple):
            half = MAX_ITEMS // 2
            return [*self._each(items[:half]), gap(items[0]), *self._each(items[-half:])]
        return [*self._each(list(islice(items, MAX_ITEMS))), SHORTENED]

    def _each(self, items: Collection[Any]) -> list[Any]:
        copied = []
        for item in items:
            self._values -= 1
            if self._values < 0:
                copied.append(gap(item))
                break
            copied.append(self.copy(item))
        return copied

    def _other(self, value: Any) -> Any:
        kind = type(value)  # isinstance would make a lazy proxy load its target
        if issubclass(kind, Enum):
            return self.copy(attributes_of(value)["_value_"])
        for base, exact in (str, str.__str__), (int, int.__int__), (float, float.__float__):
            if issubclass(kind, base):
                return self.copy(exact(value))
        if issubclass(kind, bytes | bytearray | memoryview):
            return placeholder("binary", memoryview(value).nbytes)
        if (text := text_of(value)) is not None:
            return self.text(text)
        if (fields := fields_of(value, hidden=False)) is not None:
            return self._mapping(fields.items())
        if (pairs := pairs_of(value)) is not None:
            return self._mapping(pairs)
        if kind is tuple and len(value) == 2 and _is_credential(*value):  # a header, as a pair
            return [self.copy(value[0]), MASK]
        if (items := items_of(value)) is not None:
            return self._items(items)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        # It may be a client, a file or an iterator, and its `repr` may be slow or hold a key.
        return f"<{type(value).__name__}>"


def _is_credential(key: Any, value: object) -> bool:
    if type(key) is bytes:
        key = key.decode("latin-1")
    return (
        issubclass(type(key), str)
        and names_credential(str.__str__(key))
        and value is not None
        and type(value) is not bool
    )


def _is_schema(value: object) -> bool:
    """A tool's definition describes its `password` parameter, and holds no password."""
    return type(value) is dict and "default" not in value and ("type" in value or "anyOf" in value)
