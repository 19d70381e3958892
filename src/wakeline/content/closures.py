"""What a tool's function has captured from the functions around it.

Settings tell one factory's tools apart, and are compared. State moves on between the attempts at a
run, so it counts by its class, as `self` does: what the function changes, and objects with methods.
"""

import dis
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, FunctionType, MappingProxyType, MethodType
from typing import Any

from wakeline.content import introspection
from wakeline.content.digests import digest
from wakeline.content.fingerprints import Global, code_of
from wakeline.content.request_marks import is_mark

MAX_VALUES = 10_000  # in one variable
MAX_DEPTH = 20

_WRITES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR")
_CHANGING_METHODS = (
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"),
    *("popleft", "remove", "reverse", "setdefault", "sort", "update"),
)


class _TooLarge(Exception):
    pass


class Captured:
    """`layers` is a function, and the wrappers around it. `contexts` matches class names.

    The arguments that the program has `supplied` through a framework count as variables too.
    """

    def __init__(
        self,
        layers: Iterable[object],
        bound: Mapping[str, Any],
        supplied: Mapping[str, Any],
        contexts: re.Pattern[str],
    ) -> None:
        self.compared: dict[str, object] = dict(bound)
        self.unmarked: dict[str, object] = {}  # those with a request's id or time, without it
        self.shown: dict[str, Any] = {}  # to the person, by variable
        self._contexts, self._left = contexts, 0
        self.whole: set[str] = set()  # the supplied ones of which no part counts by its class
        self._hides_marks = self._met_mark = self._met_object = False
        self._functions = _own(layers)  # and those that they have captured
        for name, value in supplied.items():
            self._met_object = False
            self._read(name, value, is_state=False)
            if not self._met_object:
                self.whole.add(name)
        for function in self._functions:
            changed = _changed_by(function.__code__)
            for name, value in _variables(function):
                self._read(name, value, is_state=name in changed)
        for name, value in bound.items():
            self._unmark(name, value)

    def _read(self, name: str, value: object, *, is_state: bool) -> None:
        kind = Global.of(type(value))
        settings = kind if name == "self" or is_state else self._copy(name, value)
        label = name
        while label in self.compared:  # another function has a variable of this name
            label += "'"
        self.compared[label] = None if is_state else settings
        if key := introspection.row_key(value):  # whatever changes in it, it is that row
            self.compared[label] = kind, key
            self.shown.setdefault(name, {type(value).__name__: key})
        elif type(settings) is Global and settings == kind:
            self.shown.setdefault(name, f"<any {type(value).__name__}>")
        elif type(value) is not FunctionType:
            self.shown.setdefault(name, value)
            self._unmark(label, value)

    def _unmark(self, label: str, value: object) -> None:
        self._hides_marks, self._met_mark = True, False
        rest = self._copy(label.rstrip("'"), value)
        self._hides_marks = False
        if self._met_mark:
            self.unmarked[label] = rest

    def _copy(self, name: str, value: object) -> object:
        self._left = MAX_VALUES
        with suppress(_TooLarge, RuntimeError):  # or another thread is changing it
            return self._settings(value, name, depth=MAX_DEPTH)
        self._met_mark, self._met_object = False, True
        return Global.of(type(value))

    def _settings(self, value: Any, name: object = "", *, depth: int) -> object:
        """A copy of the data in `value`, with a name in place of all else."""
        kind: Any = type(value)
        self._left -= 1
        if self._left < 0 or depth < 0:
            raise _TooLarge
        if self._hides_marks and is_mark(name if type(name) is str else "", value):
            self._met_mark = True
            return Global.of(kind)
        if value is None or issubclass(kind, str | bytes | int | float | Enum | type | re.Pattern):
            return value
        if introspection.text_of(value) is not None:
            return value
        inner = partial(self._settings, depth=depth - 1)
        if kind is FunctionType:
            self._functions += [f for f in _own(_layers_of(value)) if f not in self._functions]
            return Global.of(value), value.__name__ == "<lambda>" and code_of(value.__code__)
        if kind is MethodType:
            return inner(value.__func__), inner(value.__self__)
        if kind is partial:
            return inner([value.func, value.args, value.keywords])
        if issubclass(kind, dict | MappingProxyType):
            pairs = introspection.pairs_of(value) or ()
            return {self._key(key): inner(item, key) for key, item in pairs}
        if (items := introspection.items_of(value)) is not None:
            if issubclass(kind, set | frozenset):
                return {self._key(item) for item in items}
            return Global.of(kind), [inner(item) for item in items]
        if key := introspection.row_key(value):
            return Global.of(kind), key
        if _is_record(kind) and not self._contexts.search(f"{kind.__module__}.{kind.__name__}"):
            fields = introspection.fields_of(value, hidden=True)
            return Global.of(kind), inner(fields or introspection.attributes_of(value))
        self._met_object = True
        return Global.of(kind)

    def _key(self, key: object) -> str:
        return digest(self._settings(key, depth=2), b"", exact=True)


def _layers_of(function: object) -> Iterator[object]:
    for _ in range(MAX_DEPTH):
        if type(function) is not FunctionType:
            return
        yield function
        function = vars(function).get("__wrapped__")


def _own(layers: Iterable[object]) -> list[FunctionType]:
    """What another package's decorator captures is that package's own business."""
    functions = [each for each in layers if type(each) is FunctionType]
    packages = [str(each.__globals__.get("__name__")).partition(".")[0] for each in functions]
    return [each for each, own in zip(functions, packages, strict=True) if own == packages[-1]]


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


@lru_cache(maxsize=256)
def _is_record(kind: Any) -> bool:
    """Whether it is frozen, or has no public method that could change it."""
    if introspection.is_proxy(kind) or introspection.is_opaque(kind):
        return False
    if getattr(introspection.defined(kind, "__dataclass_params__"), "frozen", False):
        return True
    if hasattr(kind, "__pydantic_fields__") and kind.model_config.get("frozen"):
        return True
    return not any(
        type(member) is FunctionType and (name == "__call__" or not name.startswith("_"))
        for base in kind.__mro__
        if not base.__module__.startswith("pydantic")
        for name, member in vars(base).items()
    )


@lru_cache(maxsize=256)
def _changed_by(code: CodeType) -> frozenset[str]:
    """The variables that it assigns or writes into.

    `seen[key] = 1` and `log.calls.append` start in the source where their variable does.
    """
    changed: set[str] = set()
    loaded: dict[object, str] = {}
    last = None
    for step in dis.get_instructions(code):
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        is_method = step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _CHANGING_METHODS
        if step.opname == "LOAD_DEREF":
            loaded[start] = step.argval
        elif step.opname in ("STORE_DEREF", "DELETE_DEREF"):
            changed.add(step.argval)
        elif (is_method or step.opname in _WRITES) and start in loaded:
            changed.add(loaded[start])
        elif is_method and last and last.opname == "LOAD_DEREF":  # on a line of its own
            changed.add(last.argval)
        last = step
    return frozenset(changed).union(
        *(_changed_by(each) for each in code.co_consts if type(each) is CodeType)
    )
