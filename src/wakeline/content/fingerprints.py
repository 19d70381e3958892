"""What ties an approval to one tool and one set of values.

A fingerprint is four digests and a count. The first covers the arguments alone, and is all that
store format 1 kept. The next two add the tool, and the classes that tell like-looking values apart.
They differ in how they name the main script, which another process may import or run under another
name. Only the last tells tuples from lists, and the count is of the tuples.
"""

import sys
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from wakeline.content import introspection
from wakeline.content.digests import Serializer, Unreadable, digest, keyed

_MAIN = ("__main__", "__mp_main__")
_WORKERS = ("Executor", "AbstractEventLoop")  # like clients, they differ in each process


class UnreadableArgument(Unreadable):
    def __init__(self, argument: str, cause: object) -> None:
        super().__init__(str(cause))
        self.argument = argument


class Fingerprint(NamedTuple):
    text: str
    by_class: list[str]  # the classes of the clients and handles among the values


class Global(NamedTuple):
    """A class or a function, known by where it is defined."""

    module: str
    name: str

    @classmethod
    def of(cls, target: Any) -> "Global":
        name = getattr(target, "__qualname__", None) or type(target).__qualname__
        return cls(str(getattr(target, "__module__", "")), name)


def fingerprint(tool: object, arguments: Mapping[str, Any], key: bytes) -> Fingerprint:
    """Raises `UnreadableArgument`."""
    try:
        parts = [digest(dict(arguments), key, exact=True)]
        for script in "__main__", _script_name():
            reader = _Distinct(script)
            parts.append(keyed(reader.spell([tool, dict(arguments)]), key))
            if not reader.met_main:
                parts.append(parts[-1])
                break
        tuples = _Tuples()
        parts += [keyed(tuples.spell(dict(arguments)), key), str(tuples.count)]
    except Unreadable as error:
        raise _blame(arguments, error) from error
    return Fingerprint(":".join(parts), sorted(reader.by_class))


def of_variable(value: object, key: bytes, by_class: set[str]) -> list[str]:
    """A digest for each way to name the main script. What cannot be read joins `by_class`."""
    digests = []
    for script in "__main__", _script_name():
        reader = _Distinct(script)
        digests.append(keyed(reader.spell_or_class(value), key))
        by_class |= reader.by_class
        if not reader.met_main:
            break
    return digests


def of_arguments(text: str) -> str:
    return text.partition(":")[0]


def agree(stored: str, text: str, *, after_json: bool = False) -> bool:
    """`after_json`, the later call may have a list where the stored one had a tuple."""
    earlier, later = stored.split(":"), text.split(":")
    first, *others = (one == two for one, two in zip(earlier, later, strict=False))
    if not (first and others):
        return first
    as_main, as_module, with_tuples, _ = others
    has_lost_tuples = after_json and int(later[-1]) < int(earlier[-1])
    return (as_main or as_module) and (with_tuples or has_lost_tuples)


def _blame(arguments: Mapping[str, Any], error: Unreadable) -> UnreadableArgument:
    for name, value in arguments.items():
        try:
            _Distinct("").spell([value])
        except Unreadable as own:
            return UnreadableArgument(name, own)
    return UnreadableArgument(", ".join(arguments), error)  # too many values, taken together


def _script_name() -> str:
    main = vars(sys.modules["__main__"])
    spec = main.get("__spec__")
    return str(spec.name if spec else PurePath(main.get("__file__") or "__main__").stem)


class _Tuples(Serializer):
    __slots__ = ("count",)

    def __init__(self) -> None:
        super().__init__(exact=True)
        self.count = 0

    def _sequence(self, items: Any) -> str:
        if type(items) is not tuple:
            return super()._sequence(items)
        self.count += 1
        return "tuple" + super()._sequence(items)


class _Distinct(Serializer):
    """Also spells what only a value's class, or the state beside its contents, sets apart."""

    __slots__ = ("_in_object", "_is_bound", "_script", "met_main")

    def __init__(self, script: str, *, is_bound: bool = False) -> None:
        super().__init__(exact=True)
        self._is_bound = is_bound
        self._script, self._in_object, self.met_main = script, False, False

    def spell_or_class(self, value: object) -> str:
        reader = _Distinct(self._script, is_bound=True)
        try:
            spelled = reader.spell(value)
        except Unreadable:
            self.by_class.add(type(value).__name__)
            return self._name(type(value))
        self.by_class |= reader.by_class
        self.met_main |= reader.met_main
        return spelled

    def _name(self, target: Any) -> str:
        module, name = target if type(target) is Global else Global.of(target)
        if module in _MAIN:
            module, self.met_main = self._script, True
        return self.spell(f"{module}.{name}")

    def _other(self, value: Any) -> str:
        kind = type(value)
        if kind is Global or issubclass(kind, type):
            return f"<{self._name(value)}>"
        if kind is FunctionType or kind is MethodType:
            return f"<{self._name(value)}>{self._callable(value)}"
        spelled = super()._other(value)
        if kind is list or kind is tuple:
            return f"tuple{spelled}" if kind is tuple and self._is_bound else spelled
        if issubclass(kind, OrderedDict):
            spelled += self.spell(list(OrderedDict.keys(value)))
        if issubclass(kind, Enum):  # a member that is a string or a number equals its value
            return spelled if issubclass(kind, str | int) else self._name(kind) + spelled
        if issubclass(kind, PurePath):
            return ("posix" if "Posix" in kind.__name__ else self._name(kind)) + spelled
        if introspection.pairs_of(value) is not None and not issubclass(kind, dict):
            return spelled
        is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
        if issubclass(kind, str | int | float | bytes | bytearray | dict | list | set | frozenset):
            held = None if is_standard else introspection.attributes_of(value)
            return self._name(kind) + spelled + self._held(held) if held else spelled
        if hasattr(kind, "__pydantic_fields__"):
            spelled += self._held(introspection.attributes_of(value).get("__pydantic_private__"))
        return self._name(kind) + spelled

    def _held(self, attributes: object) -> str:
        outer, self._in_object = self._in_object, True
        try:
            return self.spell(attributes)
        finally:
            self._in_object = outer

    def _state(self, value: Any) -> str:
        if any(base.__name__ in _WORKERS for base in type(value).__mro__):
            self.by_class.add(type(value).__name__)
            return ""
        outer = self._in_object
        self._in_object = outer or type(value) is not partial
        try:
            state = super()._state(value)
        finally:
            self._in_object = outer
        if (numpy := sys.modules.get("numpy")) and type(value) is numpy.ndarray:
            return f"{value.dtype}{value.shape}{state}"
        return state

    def _callable(self, value: Any) -> str:
        """A name does not tell two lambdas apart. An object's own callbacks are not its value."""
        if self._in_object:
            return ""
        if type(value) is MethodType:
            return self.spell([value.__self__])
        if "<" not in value.__qualname__:
            return ""
        captured = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                captured.append(cell.cell_contents)
        return self.spell(
            [code_of(value.__code__), value.__defaults__, value.__kwdefaults__, captured]
        )


def code_of(code: CodeType) -> list[object]:
    constants = [code_of(each) if type(each) is CodeType else each for each in code.co_consts]
    return [code.co_code, code.co_names, constants]
