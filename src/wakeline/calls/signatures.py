"""Read a call's arguments by name, quickly and without judging them."""

import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any, get_type_hints

from wakeline._runtime.interrupts import pass_on
from wakeline.pipeline.traits import known

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = _parameters(function)
        self._positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self._rest = next(
            (each.name for each in parameters if each.kind is Parameter.VAR_POSITIONAL), "args"
        )
        self._defaults = [
            (each.name, each.default) for each in parameters if each.default is not Parameter.empty
        ]
        self._hidden = [name for name in self._positional[:1] if name in ("self", "cls")] + [
            each.name for each in parameters if _is_injected(each)
        ]

    def __getstate__(self) -> dict[str, Any]:
        """A default that its function was pickled without, by name, may not be picklable."""
        return {"_function": self._function}

    def __getattr__(self, name: str) -> Any:
        # After unpickling, on first use: a function that refers to itself is not whole before.
        if name not in ("_positional", "_rest", "_defaults", "_hidden"):
            raise AttributeError(name)
        vars(self).update(vars(Signature(self._function)))
        return vars(self)[name]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments that the function will get, defaults included."""
        bound = dict(zip(self._positional, args, strict=False))
        if len(args) > len(self._positional):
            bound[self._rest] = args[len(self._positional) :]
        for name, value in kwargs.items():
            # A keyword may share its name with a positional-only parameter.
            bound[f"**{name}" if name in bound else name] = value
        for name, default in self._defaults:
            bound.setdefault(name, default)
        for name in self._hidden:
            bound.pop(name, None)
        return bound

    def returns(self) -> Any:
        """The return annotation, resolved late, since it may name a class defined further down."""
        try:
            function = inspect.unwrap(self._function)
            # Alone, so that a parameter's annotation that cannot be resolved does not matter.
            holder = type(
                "Holder", (), {"__annotations__": {"it": function.__annotations__["return"]}}
            )
            return get_type_hints(holder, function.__globals__, include_extras=True)["it"]
        except Exception:
            pass_on()
            return Any


def _is_injected(parameter: Parameter) -> bool:
    """What a framework passes for its own use is no part of what the model asked for."""
    types = rf"\b({'|'.join(known.all.injected_types)})\b"
    is_named = parameter.name in known.all.injected_names
    return is_named or re.search(types, str(parameter.annotation)) is not None


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError, NameError):  # a built-in, or a deferred annotation
        return []
