"""Read a call's arguments by name, quickly and without judging them."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import Parameter
from typing import TYPE_CHECKING, Any, get_type_hints

from wakeline._runtime.interrupts import pass_on, suppress
from wakeline.pipeline.traits import known

if TYPE_CHECKING:
    from wakeline.gates.approval_requests import Identity

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
MAX_WRAPPERS = 100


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
        bound = dict(zip(self._positional, args))  # noqa: B905  (a keyword doubles its cost)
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

    def identity(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> "Identity":
        """Which function this is, for an approval of a call with `args` and `keywords`."""
        from wakeline.content.closures import Captured
        from wakeline.content.fingerprints import Global, code_of
        from wakeline.gates.approval_requests import Identity

        function: Any = self._function
        hidden = self._hidden
        bound: dict[str, Any] = {}
        owners = list(args[:1]) if hidden[:1] in (["self"], ["cls"]) else []
        layers = []
        for _ in range(MAX_WRAPPERS):
            layers.append(function)
            if isinstance(function, partial):
                inner = Signature(function.func)
                if inner._hidden[:1] in (["self"], ["cls"]):
                    owners += function.args[:1]
                given = inner.bind(function.args, function.keywords)
                bound |= {name: given[name] for name in given if not self._takes(name)}
                function = function.func
            elif inspect.ismethod(function):
                owners.append(function.__self__)
                function = function.__func__
            elif hasattr(function, "__wrapped__"):
                function = function.__wrapped__
            else:
                break
        if not (inspect.isroutine(function) or inspect.isclass(function)):
            owners.append(function)
            function = type(function)
        classes = [each if issubclass(type(each), type) else type(each) for each in owners]
        by_class = [f"self ({each.__name__})" for each in classes[:1]]
        passed = {**dict(zip(self._positional, args, strict=False)), **keywords}
        supplied = {
            each.name: passed[each.name]
            for each in _parameters(self._function)
            if each.name in passed and _is_supplied(each)
        }
        captured = Captured(layers, bound, supplied, _injected_types())
        by_class += [name for name in hidden if name not in ("self", "cls", *captured.whole)]
        origin: list[object] = [Global.of(each) for each in (function, *classes)]
        if getattr(function, "__name__", None) == "<lambda>":  # its name tells nothing
            origin.append(code_of(function.__code__))
        return Identity((), tuple(origin), bound, tuple(by_class), captured)

    def _takes(self, name: str) -> bool:
        return name in self._positional or any(name == each for each, _ in self._defaults)

    def returns(self) -> Any:
        return self._resolved(lambda: inspect.unwrap(self._function).__annotations__["return"])

    def schema(self, names: Iterable[str]) -> dict[str, Any]:
        """The JSON schema of these arguments, but for those whose type has none."""
        from pydantic import TypeAdapter

        adapters: list[Any] = []
        for name in names:
            with suppress(Exception):
                (adapter := TypeAdapter(self._type_of(name))).json_schema()
                adapters.append((name, "validation", adapter))
        schemas, shared = TypeAdapter.json_schemas(adapters)
        return {"properties": {name: schema for (name, _), schema in schemas.items()}, **shared}

    def can_pass(self, name: str, passed: int) -> bool:
        """Whether a call with so many positional arguments can be given a value for `name`."""
        kinds = {each.name: each.kind for each in _parameters(self._function)}
        by_keyword = kinds.get(name) is not Parameter.POSITIONAL_ONLY and not name.startswith("**")
        return by_keyword or name in self._positional[:passed]

    def placed(self, values: dict[str, Any], passed: int) -> dict[Any, Any]:
        """JSON values as their parameters' types, by keyword or by position from the end."""
        from pydantic import TypeAdapter

        places = {name: i - passed for i, name in enumerate(self._positional[:passed])}
        return {
            places.get(name, name): TypeAdapter(self._type_of(name)).validate_json(json.dumps(new))
            for name, new in values.items()
        }

    def _type_of(self, name: str) -> Any:
        for each in _parameters(self._function):
            if each.name == name or each.kind is Parameter.VAR_KEYWORD:
                written = Any if each.annotation is Parameter.empty else each.annotation
                return self._resolved(lambda: written)  # noqa: B023
        return Any

    def _resolved(self, annotation: Callable[[], Any]) -> Any:
        """Late, since it may name a class defined further down."""
        try:
            names = getattr(inspect.unwrap(self._function), "__globals__", {})
            # Alone, so that another annotation that cannot be resolved does not matter.
            holder = type("Holder", (), {"__annotations__": {"it": annotation()}})
            return get_type_hints(holder, names, include_extras=True)["it"]
        except Exception:
            pass_on()
            return Any


def as_written(text: str) -> dict[str, Any]:
    """The arguments that a model wrote as JSON."""
    try:
        parsed = json.loads(text or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": text}


def _is_injected(parameter: Parameter) -> bool:
    """What a framework passes for its own use is no part of what the model asked for."""
    is_named = parameter.name in known.all.injected_names
    return is_named or _injected_types().search(str(parameter.annotation)) is not None


def _is_supplied(parameter: Parameter) -> bool:
    """A framework's context is none of the program's values, however it is marked."""
    rest, marks = re.subn("|".join(known.all.supplied_types), "", str(parameter.annotation))
    return bool(marks) and not _injected_types().search(rest)


def _injected_types() -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(known.all.injected_types)})\b")


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError, NameError):  # a built-in, or a deferred annotation
        return []
