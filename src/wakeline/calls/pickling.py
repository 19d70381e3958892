"""Decorated callables that are copied and pickled as the callables under them are."""

import copy
import copyreg
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import wrapt

Function = Callable[..., Any]
Redo = partial[Function]  # decorates another callable in the same way


def asked_by_cloudpickle() -> bool:
    """Whether it called our caller. Ray, Spark and joblib each have a copy of their own."""
    return "cloudpickle" in sys._getframe(2).f_globals.get("__name__", "")


def at_its_name(target: object) -> Any:
    """What `pickle` finds when it looks `target` up."""
    found = sys.modules.get(getattr(target, "__module__", None) or "")
    for part in str(getattr(target, "__qualname__", "")).split("."):
        found = getattr(found, part, None)
    return found


def _reduce(decorated: Any, target: Any, redo: Redo, by_cloudpickle: bool) -> Any:
    # Not `redo` itself, which is still empty when a target that refers to itself is unpickled.
    anew = redo.func, (target, *redo.keywords.values())
    # cloudpickle sends the main script's code whole, since its workers do not run that script.
    whole = by_cloudpickle and getattr(target, "__module__", None) == "__main__"
    if whole and not hasattr(target, "cache_info"):  # a cached function has only its name to give
        return anew
    return decorated.__qualname__ if at_its_name(decorated) is decorated else anew


def _deep_copy(decorated: Function, target: Function, redo: Redo, memo: dict[int, Any]) -> Function:
    copied = copy.deepcopy(target, memo)
    return decorated if copied is target else memo.get(id(decorated)) or redo(copied)


class DecoratedFunction:
    """Passes for its traced function, which `pickle` could find only under its target's name."""

    __slots__ = ("__call__", "__weakref__", "_parts", "_traced")

    def __init__(
        self, traced: Function, target: Function, redo: Redo, call: Function | None = None
    ) -> None:
        """`call` runs in place of `traced`: a generator function does nothing when it is called."""
        object.__setattr__(self, "__call__", call or traced)
        object.__setattr__(self, "_traced", traced)
        object.__setattr__(self, "_parts", (target, redo))

    def __getattribute__(self, name: str) -> Any:
        if name in ("__call__", "__get__", "__reduce_ex__", "__deepcopy__", "_parts", "_traced"):
            return object.__getattribute__(self, name)
        if name == "__class__" and asked_by_cloudpickle():
            return DecoratedFunction
        return getattr(self._traced, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._traced, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._traced, name)

    def __repr__(self) -> str:
        return repr(self._traced)

    def __get__(self: Any, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self._parts[0], FunctionType)
        return MethodType(self, instance) if binds else self

    def __copy__(self) -> "DecoratedFunction":
        return self

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Function:
        target, redo = self._parts
        return _deep_copy(self, target, redo, memo)

    def __reduce_ex__(self, protocol: object) -> Any:
        target, redo = self._parts
        return _reduce(self, target, redo, asked_by_cloudpickle())


class _DecoratedMethod(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    def __reduce_ex__(self, protocol: object) -> Any:
        holder = self._self_owner if self._self_instance is None else self._self_instance
        return getattr, (holder, self.__name__)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        instance = copy.deepcopy(self._self_instance, memo)
        return self._self_parent.__get__(instance, self._self_owner)


class DecoratedObject(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """A partial, a class or a callable object, which keeps its type and its attributes."""

    __bound_function_wrapper__ = _DecoratedMethod

    def __init__(self, target: Function, wrapper: Function, redo: Redo) -> None:
        super().__init__(target, wrapper)
        self._self_redo = redo
        if isinstance(target, type) and at_its_name(target) is not target:
            _keep_instances_picklable(target)

    def __copy__(self) -> Function:
        copied = copy.copy(self.__wrapped__)
        return self if copied is self.__wrapped__ else self._self_redo(copied)

    def __deepcopy__(self, memo: dict[int, Any]) -> Function:
        return _deep_copy(self, self.__wrapped__, self._self_redo, memo)

    def __reduce_ex__(self, protocol: object) -> Any:
        return _reduce(self, self.__wrapped__, self._self_redo, asked_by_cloudpickle())


def _keep_instances_picklable(kind: Any) -> None:
    """Their class is looked up by its name, which now belongs to the decorated one."""

    def reduce(instance: Any) -> Any:
        reduced, named = instance.__reduce_ex__(4), at_its_name(kind)
        if isinstance(reduced, str) or type(named) is not DecoratedObject:
            return reduced
        build, arguments, *rest = reduced
        parts = [named if part is kind else part for part in (build, *arguments)]
        return _build, (named, *parts), *rest

    while type(kind) is DecoratedObject:
        kind = kind.__wrapped__
    if "<locals>" not in kind.__qualname__ and kind not in copyreg.dispatch_table:
        copyreg.pickle(kind, reduce)


def _build(named: Any, *parts: Any) -> Any:
    kind = named
    while type(kind) is DecoratedObject:
        kind = kind.__wrapped__
    build, *arguments = [kind if part is named else part for part in parts]
    return build(*arguments)
