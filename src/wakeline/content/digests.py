"""Keyed digests, which tell whether two values are equal without keeping either."""

import sys
from collections.abc import Collection, Iterator, Sequence, Set
from enum import Enum
from hashlib import blake2b
from io import IOBase
from itertools import islice
from types import AsyncGeneratorType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from wakeline._runtime.interrupts import pass_on
from wakeline.content import introspection, native_values, pickle_state

QUICK_VALUES = 1_000
QUICK_LENGTH = 4_096  # of one string
EXACT_VALUES = 1_000_000
MAX_DEPTH = 100
MAX_REREADS = 1_000  # of objects that are reached by several paths

# Types whose state is in C, and is no part of any value
_WITHOUT_A_VALUE = ("_thread", "weakref")


class Unreadable(ValueError):
    """An exact digest cannot cover the whole of this value."""


class _Opaque(Unreadable):
    """A part is loaded, but in C, where only the methods of the object around it can read it."""


def digest(value: object, key: bytes, *, exact: bool = False) -> str:
    """32 hex digits, the same for equal values in any key order and in any process.

    By default a huge value is sampled, and nothing is raised. With `exact`, as an approval needs,
    all of it is read, and one that cannot be raises `ValueError`. `key` has at most 64 bytes.
    """
    return keyed(_spell_flat(value) or Serializer(exact).spell(value), key)


def keyed(spelled: str, key: bytes) -> str:
    return blake2b(spelled.encode("utf-8", "surrogatepass"), key=key, digest_size=16).hexdigest()


def _spell_flat(value: object) -> str | None:
    """What `Serializer` gives for a small dict of scalars, as most arguments are, but sooner."""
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


class Serializer:
    """Spells a value so that no two different values read alike."""

    __slots__ = ("_exact", "_open", "_read", "_rereads", "_strict", "_values", "by_class")

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._values = EXACT_VALUES if exact else QUICK_VALUES
        self._open: list[int] = []
        self._read: dict[tuple[int, bool], tuple[object, str]] = {}  # keeps each object alive
        self._rereads = 0
        self.by_class: set[str] = set()  # of the clients and handles, whose state was left out
        self._strict = False  # inside an object whose own account of its state was not to be had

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

        if kind is pickle_state.Sealed:
            return self.spell(value.sealed)

        inside = self._open
        if id(value) in inside:
            return f"^{inside.index(id(value))}"
        if len(inside) >= MAX_DEPTH:
            return self._skip("deep")
        inside.append(id(value))
        try:
            return self._mapping(value.items()) if kind is dict else self._other(value)
        except Exception as error:  # the object's own code failed, or another thread changed it
            pass_on()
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

    def _mapping(self, pairs: Collection[tuple[Any, Any]]) -> str:
        if len(pairs) > self._values:
            return self._skip(len(pairs))
        self._values -= len(pairs)
        spell = self.spell
        # Sorted before the values are read, so that the order cannot decide which are skipped.
        named = sorted([(spell(key), index, item) for index, (key, item) in enumerate(pairs)])
        return "{" + ",".join([f"{name}={spell(item)}" for name, _, item in named]) + "}"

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
            return self.spell(introspection.attributes_of(value)["_value_"])
        for base, exact in (str, str.__str__), (int, int.__int__), (float, float.__float__):
            if issubclass(kind, base):
                return self.spell(exact(value))
        if issubclass(kind, bytes | bytearray):
            data = value if kind is bytes or kind is bytearray else bytes(memoryview(value))
            return f"b{len(data)}:{_hash(self._sample(data))}"
        if (text := introspection.text_of(value)) is not None:
            return "t" + self.spell(text)
        if (fields := introspection.fields_of(value, hidden=True)) is not None:
            if any(field is introspection.NOT_LOADED for field in fields.values()):
                fields |= introspection.attributes_of(value)  # which say what would be loaded
            return kind.__name__ + self._mapping(fields.items())
        if (pairs := introspection.pairs_of(value)) is not None:
            return self._mapping(pairs)
        if (items := introspection.items_of(value)) is not None:
            if issubclass(kind, Set):
                kept = islice(items, self._values + 1)
                return "set" + self._mapping([(item, None) for item in kept])
            return self._sequence(items)
        if issubclass(kind, ModuleType):  # a lazy one is imported when it is asked anything
            return f"<{introspection.attributes_of(value)['__name__']}>"
        if issubclass(kind, type | FunctionType | MethodType):
            return f"<{getattr(value, '__qualname__', value.__name__)}>"
        return f"<{kind.__name__}>{self._state(value)}"

    def _state(self, value: Any) -> str:
        """What tells a plain object from another of its class."""
        if (numpy := sys.modules.get("numpy")) and type(value) is numpy.ndarray:
            whole = self._exact or value.size <= QUICK_VALUES
            return self.spell((value if whole else value.flat[:QUICK_VALUES]).tolist())
        if type(value) is memoryview:
            return self.spell(bytes(value if self._exact else value[:QUICK_LENGTH]))
        if pickle_state.is_client(type(value)):
            self.by_class.add(type(value).__name__)
            return ""
        held = introspection.attributes_of(value)
        if not self._exact:
            return self._mapping(held.items())
        # A web of objects, such as an ORM's statement and its tables, has too many paths to follow.
        if known := self._read.get(key := (id(value), self._strict)):
            self._rereads += 1
            if self._rereads > MAX_REREADS:
                return known[1]
        state = self._exact_state(value, held)
        self._read[key] = value, "*" + _hash(state.encode(errors="surrogatepass"))
        return state

    def _exact_state(self, value: Any, held: dict[str, Any]) -> str:
        kind = type(value)
        if issubclass(kind, GeneratorType | AsyncGeneratorType):
            raise Unreadable("a generator cannot be read without using it up; pass a list")
        if introspection.is_proxy(kind):
            if all(
                each is None or type(each) is object or callable(each) for each in held.values()
            ):
                raise _not_loaded(kind)
            return self._mapping(held.items())
        is_file = issubclass(kind, IOBase) and not introspection.runs_own_code(
            kind, "name", "__getattr__"
        )
        if is_file and hasattr(value, "name"):
            return self.spell(value.name)
        if (data := native_values.data_of(value)) is not None:
            return self.spell(data)
        strict, needs_methods = self._strict, False
        try:
            if pickle_state.has_hooks(kind):
                try:
                    state = pickle_state.reduced(value)
                except TypeError:  # a socket, say, which has no value to speak of
                    pass
                except LookupError:
                    self._strict = needs_methods = True
                else:
                    return self.spell(state)
            if introspection.is_opaque(kind) and kind.__module__ not in _WITHOUT_A_VALUE:
                if issubclass(kind, Sequence) and introspection.is_native(kind):  # a database's row
                    return self._sequence(value)
                # Two such values would read alike, and one's approval would let the other through.
                if self._strict:
                    raise _not_loaded(kind, Unreadable if issubclass(kind, Iterator) else _Opaque)
                if not native_values.is_handle(value):
                    raise _not_loaded(kind)
                self.by_class.add(kind.__name__)
            elif kind.__module__ == "_thread":
                self.by_class.add(kind.__name__)
            return self._mapping(held.items())
        except _Opaque:
            if not needs_methods:
                raise
            # As with an image's pixels: it holds its value already, so its hook need not fetch it.
            self._strict = False
            try:
                state = pickle_state.as_pickled(value)
            except TypeError:  # it refuses to be pickled, as a handle does
                return self._mapping(held.items())
            return self.spell(state)
        finally:
            self._strict = strict


def _not_loaded(kind: type, error: type[Unreadable] = Unreadable) -> Unreadable:
    return error(f"a {kind.__name__} cannot be read without running its code; pass its data")


def _hash(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()
