"""Keyed digests, which tell whether two values are equal without keeping either."""

import sys
from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from enum import Enum
from hashlib import blake2b
from io import IOBase
from itertools import islice
from types import AsyncGeneratorType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from wakeline.runs.content.objects import SPELLED, fields_of, spell

QUICK_VALUES = 1_000
QUICK_LENGTH = 4_096  # of one string
EXACT_VALUES = 1_000_000
MAX_DEPTH = 100

_MEANS = ("Client", "Session", "Connection", "Engine", "Pool", "Logger")


class Unreadable(ValueError):
    """An exact digest cannot cover the whole of this value."""


def digest(value: object, key: bytes, *, exact: bool = False) -> str:
    """32 hex digits, the same for equal values in any key order and in any process.

    By default a huge value is sampled, and nothing is raised. With `exact`, as an approval needs,
    all of it is read, and one that cannot be raises `ValueError`. `key` has at most 64 bytes.
    """
    spelled = _spell_flat(value) or _Speller(exact).spell(value)
    return blake2b(spelled.encode("utf-8", "surrogatepass"), key=key, digest_size=16).hexdigest()


def _spell_flat(value: object) -> str | None:
    """What `_Speller` gives for a small dict of scalars, as most arguments are, but sooner."""
    if type(value) is not dict or len(value) > QUICK_VALUES:
        return None
    pairs = []
    for name, item in value.copy().items():  # another thread may be changing it
        if type(name) is not str or len(name) > QUICK_LENGTH:
            return None
        if (kind := type(item)) is str and len(item) <= QUICK_LENGTH:
            pairs.append(f"s{len(name)}:{name}=s{len(item)}:{item}")
        elif kind is int:
            pairs.append(f"s{len(name)}:{name}={hex(item)}")
        elif item is None or kind is bool:
            pairs.append(f"s{len(name)}:{name}={item}")
        else:
            return None
    pairs.sort()
    return "{" + ",".join(pairs) + "}"


class _Speller:
    """Spells a value so that no two different values read alike."""

    __slots__ = ("_exact", "_open", "_values")

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._values = EXACT_VALUES if exact else QUICK_VALUES
        self._open: list[int] = []

    def spell(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            if len(value) <= QUICK_LENGTH:
                return f"s{len(value)}:{value}"
            return f"S{len(value)}:{_hash(self._sample(value).encode(errors='surrogatepass'))}"
        if kind is int:
            return hex(value)
        if kind is float:
            return hex(int(value)) if value.is_integer() else repr(value)
        if value is None or kind is bool:
            return repr(value)

        inside = self._open
        if id(value) in inside:
            return f"^{inside.index(id(value))}"
        if len(inside) >= MAX_DEPTH:
            return self._skip("deep")
        inside.append(id(value))
        try:
            return self._mapping(value) if kind is dict else self._other(value)
        except Exception as error:  # the object's own code failed, or another thread changed it
            if isinstance(error, Unreadable):
                raise
            if self._exact:
                raise Unreadable(f"a {kind.__name__} in it cannot be read") from error
            return f"<{kind.__name__}>"
        finally:
            inside.pop()

    def _skip(self, summary: object) -> str:
        if self._exact:
            raise Unreadable(f"it holds more than {EXACT_VALUES:,} values or {MAX_DEPTH} levels")
        return f"?{summary}"

    def _sample(self, data: Any) -> Any:
        if self._exact or len(data) <= QUICK_LENGTH:
            return data
        return data[:1024] + data[:: len(data) // 1024] + data[-1024:]

    def _mapping(self, mapping: Mapping[Any, Any]) -> str:
        if len(mapping) > self._values:
            return self._skip(len(mapping))
        self._values -= len(mapping)
        spell = self.spell
        # Sorted before the values are read, so that the order cannot decide which are skipped.
        keys = sorted([(spell(key), index, key) for index, key in enumerate(mapping)])
        return "{" + ",".join([f"{name}={spell(mapping[key])}" for name, _, key in keys]) + "}"

    def _sequence(self, items: Any) -> str:
        count = min(len(items), self._values)
        rest = self._skip(len(items)) if count < len(items) else ""
        self._values -= count
        return "[" + ",".join([self.spell(item) for item in islice(items, count)]) + rest + "]"

    def _other(self, value: Any) -> str:
        kind = type(value)
        if kind is list or kind is tuple:
            return self._sequence(value)
        if issubclass(kind, Enum):
            return self.spell(value.value)
        for base, exact in (str, str.__str__), (int, int.__int__), (float, float.__float__):
            if issubclass(kind, base):
                return self.spell(exact(value))
        if issubclass(kind, bytes | bytearray):
            return f"b{len(value)}:{_hash(self._sample(value))}"
        if issubclass(kind, SPELLED):
            return "t" + self.spell(spell(value))
        if (fields := fields_of(value, hidden=True)) is not None:
            return kind.__name__ + self._mapping(fields)
        if issubclass(kind, Mapping):
            return self._mapping(value)
        if issubclass(kind, Set):
            return "set" + self._mapping(dict.fromkeys(islice(value, self._values + 1)))
        if issubclass(kind, list | tuple | deque):
            return self._sequence(value)
        if issubclass(kind, type | FunctionType | MethodType | ModuleType):
            return f"<{getattr(value, '__qualname__', value.__name__)}>"
        return f"<{kind.__name__}>{self._state(value)}"

    def _state(self, value: Any) -> str:
        """What tells a plain object from another of its class."""
        if (numpy := sys.modules.get("numpy")) and type(value) is numpy.ndarray:
            whole = self._exact or value.size <= QUICK_VALUES
            return self.spell((value if whole else value.flat[:QUICK_VALUES]).tolist())
        if type(value) is memoryview:
            return self.spell(bytes(value if self._exact else value[:QUICK_LENGTH]))
        if _is_means(type(value)):
            return ""
        if self._exact:
            if isinstance(value, IOBase) and hasattr(value, "name"):
                return self.spell(value.name)
            if isinstance(value, GeneratorType | AsyncGeneratorType):
                raise Unreadable("a generator cannot be read without using it up; pass a list")
            if _keeps_state_its_own_way(type(value)):
                with suppress(TypeError):  # a lock, say, which has no value to speak of
                    return self.spell(value.__reduce_ex__(4)[:3])
        state: Any = object.__getstate__(value)
        own, slots = state if type(state) is tuple else (state, None)
        return self._mapping({**(own or {}), **(slots or {})})


def _is_means(kind: type) -> bool:
    """A client is how a call is made, not what it asks for, and differs in each process."""
    return any(base.__name__.endswith(_MEANS) for base in kind.__mro__) and any(
        hasattr(kind, method) for method in ("close", "aclose", "dispose", "log")
    )


def _keeps_state_its_own_way(kind: type) -> bool:
    """As tables and other extension types do. Their attributes do not show their contents."""
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__")
    return any(getattr(kind, hook) is not getattr(object, hook) for hook in hooks)


def _hash(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()
