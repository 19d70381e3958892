"""The object that serves as a decorator, a `with` block and an `async with` block."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, Generic, TypeVar, cast

from wakeline.runs import scope
from wakeline.schema.errors import ConfigurationError
from wakeline.tracing import wrappers
from wakeline.tracing.calls import Call
from wakeline.tracing.signatures import Signature

Handle = TypeVar("Handle")
Decorated = TypeVar("Decorated")

# Given a name and the function, or None for a block, returns what makes each call.
Prepare = Callable[[str, "Callable[..., Any] | None", Signature | None], wrappers.MakeCall]


class Scope(Generic[Handle]):
    """What `agent(...)`, `tool(...)` and the rest return. It can be reused, also concurrently."""

    def __init__(
        self, what: str, name: str | None, prepare: Prepare, handle: Callable[[Any], Handle]
    ) -> None:
        if name is not None and (not isinstance(name, str) or not name.strip()):
            raise ConfigurationError(f"{what}() takes a name first, not {name!r}")
        self._what, self._name, self._prepare, self._handle = what, name, prepare, handle
        self._open: list[Call] = []

    def __call__(self, target: Decorated) -> Decorated:
        if isinstance(target, classmethod | staticmethod):
            return cast(Decorated, type(target)(self(target.__func__)))
        if not callable(target):
            raise ConfigurationError(f"{self._what}() decorates a function, not {target!r}")
        name = self._name or _name_of(target)
        return cast(
            Decorated, wrappers.wrap(target, self._prepare(name, target, Signature(target)))
        )

    def __enter__(self) -> Handle:
        call = self._new_call()
        call.begin()
        return self._entered(call)

    async def __aenter__(self) -> Handle:
        call = self._new_call()
        await call.begin_async()
        return self._entered(call)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        call = self._left()
        call.finish(error)
        if error is not None:
            call.surface(error)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        call = self._left()
        await call.finish_async(error)
        if error is not None:
            call.surface(error)

    def _new_call(self) -> Call:
        if self._name is None:
            raise ConfigurationError(f'a block needs a name: with {self._what}("name")')
        return self._prepare(self._name, None, None)((), {})

    def _entered(self, call: Call) -> Handle:
        self._open.append(call)
        call.enter()
        return self._handle(call)

    def _left(self) -> Call:
        ours = scope.open_execution.get()
        while ours is not None and ours not in self._open:
            ours = ours.parent
        call = ours or self._open[-1]
        self._open.remove(call)
        call.leave()
        return call


def _name_of(target: object) -> str:
    inner = getattr(target, "func", target)  # of a partial
    return str(getattr(inner, "__name__", type(inner).__name__))
