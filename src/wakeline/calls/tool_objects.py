"""Guard the function inside a framework's tool object, so that the gate needs no integration."""

import gc
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partialmethod
from inspect import getattr_static
from types import CellType, FunctionType
from typing import Any, NamedTuple

from wakeline.calls.signatures import MAX_WRAPPERS
from wakeline.pipeline.traits import known

Function = Callable[..., Any]

# On a guard: the policies of the decorators above its tool. wrapt keeps such a name on its proxy.
DECLARED = "_self_wakeline_declared"
MAX_REMEMBERED = 1000
# Decorations that found nobody holding their function, and need not search again.
_unregistered: set[tuple[object, ...]] = set()


class Slot(NamedTuple):
    """An attribute through which a framework calls a tool's function."""

    holder: Any
    attribute: str
    takes_json: bool = False

    @property
    def function(self) -> Function:
        return getattr(self.holder, self.attribute)  # type: ignore[no-any-return]

    def wrap(self, decorate: Callable[[Function], Function]) -> None:
        holder, name = self.holder, self.attribute
        if isinstance(holder, CellType):
            holder.cell_contents = decorate(self.function)
        elif isinstance(holder, type):
            written = getattr_static(holder, name)
            if isinstance(written, staticmethod | classmethod):
                type.__setattr__(holder, name, type(written)(decorate(written.__func__)))
            else:
                type.__setattr__(holder, name, decorate(written))
        elif name in vars(holder):
            vars(holder)[name] = decorate(self.function)  # past any validation or freezing
        else:  # a method: a class of its own keeps each copy of the tool bound to itself
            kind: Any = type(holder)
            own = type(kind)(kind.__name__, (kind,), {"__module__": kind.__module__})
            own.__qualname__ = kind.__qualname__
            type.__setattr__(own, "__reduce_ex__", partialmethod(_reduce, kind, name, decorate))
            type.__setattr__(own, name, decorate(getattr(kind, name)))
            object.__setattr__(holder, "__class__", own)


def _reduce(tool: Any, kind: Any, name: str, decorate: Any, _: int) -> Any:
    """`pickle` cannot find a tool's own class by name, so it is made again."""
    reduced = kind.__reduce_ex__(tool, 4)
    if isinstance(reduced, str):
        return reduced
    build, arguments, *rest = reduced
    parts = [kind if part is type(tool) else part for part in (build, *arguments)]
    return _rebuild, (name, decorate, *parts), *rest


def _rebuild(name: str, decorate: Any, build: Function, *arguments: Any) -> Any:
    Slot(tool := build(*arguments), name).wrap(decorate)
    return tool


def name_of(tool: object) -> str | None:
    """The name that the model knows it by, or None if it is no framework's tool or tool class."""
    kind = _class_of(tool)
    if not _is_a_frameworks(kind):
        return None
    for holder in tool, getattr(tool, "metadata", None):
        name = getattr(holder, "tool_name", None) or getattr(holder, "name", None)
        if isinstance(name, str):
            return name
    if tool is not kind or not slots_of(kind):
        return None
    name = getattr(getattr(kind, "model_fields", {}).get("name"), "default", None)
    return name if isinstance(name, str) else kind.__name__


def on_overrides(kind: type, guard: Callable[[Slot], object]) -> None:
    """Give `guard` the functions of each later subclass, which may define or inherit others."""
    own = vars(kind).get("__init_subclass__")

    def init_subclass(subclass: Any, /, **options: Any) -> None:
        usual = own.__get__(None, subclass) if own else super(kind, subclass).__init_subclass__  # type: ignore[arg-type]
        usual(**options)
        for slot in slots_of(subclass):
            guard(slot)

    type.__setattr__(kind, "__init_subclass__", classmethod(init_subclass))


def is_called(kind: type) -> bool:
    """Whether its instances are the tools."""
    return _is_a_frameworks(kind) or any("__call__" in vars(base) for base in kind.__mro__)


def _is_a_frameworks(kind: type) -> bool:
    is_known = any(base.__module__.startswith(known.all.tool_modules) for base in kind.__mro__)
    return is_known or bool(_paths(kind, len(known.all.tool_functions)))


def _class_of(tool: object) -> type:
    return tool if isinstance(tool, type) else type(tool)


def slots_of(tool: object) -> list[Slot]:
    for base, paths in _paths(_class_of(tool), len(known.all.tool_functions)):
        if slots := [slot for path in paths if (slot := _follow(tool, base, path))]:
            return slots
    return []


def function_of(tool: object) -> Function | None:
    slots = slots_of(tool)
    return slots[0].function if slots else None


@lru_cache(maxsize=256)
def _paths(kind: type, _rows: int) -> list[tuple[type, list[str]]]:
    rows = known.all.tool_functions
    return [
        (base, choice.split())
        for base in kind.__mro__
        for choice in rows.get(f"{base.__module__.partition('.')[0]}.{base.__name__}", ())
    ]


def _follow(holder: Any, base: type, path: str) -> Slot | None:
    *between, attribute = path.removesuffix("(json)").split(".")
    for name in between:
        holder = getattr(holder, name, None)
    if isinstance(holder, FunctionType) and attribute in (names := holder.__code__.co_freevars):
        holder, attribute = (holder.__closure__ or ())[names.index(attribute)], "cell_contents"
    found = getattr(holder, attribute, None)
    # The framework's own default only leads to another of the tool's methods.
    if not callable(found) or getattr(found, "__func__", found) is vars(base).get(attribute):
        return None
    return Slot(holder, attribute, path.endswith("(json)"))


def registered(function: object) -> list[Slot]:
    """Where `function`, or one that it wraps, is held by a decorator that returns it unchanged."""
    slots: list[Slot] = []
    if packages := [name for name in known.all.registering_packages if name in sys.modules]:
        for _ in range(MAX_WRAPPERS):
            slots += _holding(function, packages)
            if (function := getattr(function, "__wrapped__", None)) is None:
                break
    return slots


def _holding(function: object, packages: list[str]) -> list[Slot]:
    """Nothing leads from a function to its tool, so the garbage collector is asked."""
    if (code := getattr(function, "__code__", None)) is None:
        return []
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("wakeline."):
        frame = frame.f_back
    decoration = (code, frame.f_code, frame.f_lasti, sys.getrefcount(function))
    if decoration in _unregistered:
        return []
    slots = {
        (id(slot.holder), slot.attribute): slot  # two holders may lead to one
        for holder in _holders(function)
        if str(type(holder).__module__).partition(".")[0] in packages
        for slot in slots_of(holder)
        if slot.function is function
    }
    if not slots and len(_unregistered) < MAX_REMEMBERED:
        _unregistered.add(decoration)
    return list(slots.values())


def _holders(function: object) -> Iterator[object]:
    referrers = gc.get_referrers(function)
    yield from referrers
    attributes = {name for row in known.all.tool_functions.values() for name in row}
    if dicts := [each for each in referrers if type(each) is dict and attributes & each.keys()]:
        yield from gc.get_referrers(*dicts)
